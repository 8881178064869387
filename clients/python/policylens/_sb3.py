"""A Stable-Baselines3 model as one module, from the observation that its environment gives."""

import copy
import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecTransposeImage, is_vecenv_wrapped
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import invalid

KINDS = (ActorCriticPolicy, DQNPolicy, SACPolicy, TD3Policy)
GREY_STACK = (4, 84, 84)


class Sb3Policy(nn.Module):
    """Takes frames [n, H, W, 3] or [n, 4, 84, 84], or else an observation as [n, features]."""

    def __init__(self, model: Any, on_frames: bool, vec_normalize: Any) -> None:
        super().__init__()
        if not isinstance(model.policy, KINDS) or hasattr(model.policy, "lstm_actor"):
            raise invalid(
                f"a {type(model.policy).__name__} is not PPO's, A2C's, DQN's, SAC's or TD3's: "
                "export it to ONNX yourself"
            )
        self.model, self.on_frames = model, on_frames
        self.normalize = vec_normalize or model.get_vec_normalize_env()
        if self.normalize and not hasattr(self.normalize, "normalize_obs"):
            raise invalid("vec_normalize must be the VecNormalize itself: load it first")
        # A new one, since a policy that has just learnt holds tensors that cannot be copied.
        self.policy: Any = model.policy_class(
            model.observation_space, model.action_space, lambda _: 0, **_arguments(model)
        )
        self.policy.load_state_dict(model.policy.state_dict())
        self.eval()
        whole = model.observation_space
        self.parts: dict[str, Any] = (
            dict(whole.spaces) if isinstance(whole, spaces.Dict) else {"": whole}
        )
        if on_frames and not (
            len(whole.shape or ()) == 3 and (whole.shape == GREY_STACK or whole.shape[0] == 3)
        ):
            raise invalid(f"concepts need a policy on RGB frames or 4×84×84 stacks, not on {whole}")

    def describe(self, settings: ImportSettings) -> None:
        """Fills in what the model says of its own inputs and outputs."""
        actions = self.model.action_space
        discrete = "q-values" if isinstance(self.policy, DQNPolicy) else "logits"
        outputs = "amounts" if isinstance(actions, spaces.Box) else discrete
        if settings.outputs not in ("", outputs):
            raise invalid(f"this model gives {outputs}, not {settings.outputs}")
        settings.outputs = outputs
        settings.observation_keys[:] = filter(None, self.parts)
        if isinstance(actions, spaces.MultiDiscrete):
            settings.action_parts[:] = actions.nvec.tolist()
        elif isinstance(actions, spaces.MultiBinary):
            settings.action_parts[:] = [2] * math.prod(actions.shape)

    def forward(self, observations: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        policy, inputs = self.policy, self._unpack(observations)
        if isinstance(policy, DQNPolicy):
            q_values: Tensor = policy.q_net(inputs)
            return q_values
        if isinstance(policy, SACPolicy):
            return self._unscaled(policy.actor.get_action_dist_params(inputs)[0].tanh())
        if isinstance(policy, TD3Policy):
            return self._unscaled(policy.actor(inputs))
        features = policy.extract_features(inputs)
        for_actor, for_critic = (
            (features, features) if policy.share_features_extractor else features
        )
        scores = policy.action_net(policy.mlp_extractor.forward_actor(for_actor))
        value = policy.value_net(policy.mlp_extractor.forward_critic(for_critic))[:, 0]
        actions = self.model.action_space
        if isinstance(actions, spaces.Box):
            low, high = torch.as_tensor(actions.low.ravel()), torch.as_tensor(actions.high.ravel())
            scores = (
                self._unscaled(scores.tanh())
                if policy.squash_output
                else scores.maximum(low).minimum(high)
            )
        elif isinstance(actions, spaces.MultiBinary):  # the logit of each part's 1, against its 0
            scores = torch.stack([0 * scores, scores], 2).flatten(1)
        return scores, value

    @torch.no_grad()
    def probe(self, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Made-up inputs, and this module's scores, checked against the model's own calls."""
        parts = {}
        for key, space in copy.deepcopy(self.parts).items():
            space.seed(0)
            samples = np.array([space.sample() for _ in range(count)])
            # Some spaces have bounds of 1e38, far beyond what a network can take.
            parts[key] = samples.clip(-10, 10) if samples.dtype.kind == "f" else samples
        as_given = {
            key: np.moveaxis(part, 1, -1) if self._is_transposed(key) else part
            for key, part in parts.items()
        }
        flat = [part.reshape(count, -1) for part in as_given.values()]
        inputs = (
            np.ascontiguousarray(as_given[""])
            if self.on_frames
            else np.concatenate(flat, 1).astype(np.float32)
        )
        outputs = self(torch.as_tensor(inputs))
        scores = (outputs[0] if isinstance(outputs, tuple) else outputs).numpy()

        observation: Any = as_given.get("", as_given)
        observation = self.normalize.normalize_obs(observation) if self.normalize else observation
        if not np.allclose(*self._both(scores, observation), 1e-4, 1e-4):
            raise invalid("this model's policy is not the stock one: export it to ONNX yourself")
        return inputs, scores

    def _both(self, scores: NDArray[Any], observation: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """Ours and the model's, as whatever the model can be asked for."""
        original, actions = self.model.policy, self.model.action_space
        chosen = original.predict(observation, deterministic=True)[0]
        if isinstance(actions, spaces.Box):
            return scores, chosen.reshape(scores.shape)
        tensor = original.obs_to_tensor(observation)[0]
        if isinstance(original, DQNPolicy):
            return scores, original.q_net(tensor).cpu().numpy()
        settings = ImportSettings()
        self.describe(settings)
        sizes = list(settings.action_parts) or [scores.shape[1]]
        parts = torch.as_tensor(scores).split(sizes, 1)
        ours = sum(part.log_softmax(1).max(1).values for part in parts)
        taken = torch.as_tensor(chosen, device=original.device)
        taken = taken.float() if isinstance(actions, spaces.MultiBinary) else taken
        return np.asarray(ours), original.get_distribution(tensor).log_prob(taken).cpu().numpy()

    def _unpack(self, observations: Tensor) -> Any:
        inputs, start = {}, 0
        for key, space in self.parts.items():
            shape = space.shape or (1,)
            shape = (*shape[1:], shape[0]) if self._is_transposed(key) else shape
            part = observations
            if not self.on_frames:
                part = observations[:, start : start + math.prod(shape)].reshape(-1, *shape)
                start += math.prod(shape)
            part = self._normalized(key, part)
            inputs[key] = part.permute(0, 3, 1, 2) if self._is_transposed(key) else part
        return inputs.get("", inputs)

    def _is_transposed(self, key: str) -> bool:
        """Whether the environment gives an image channels last, and the model takes it first."""
        space, env = self.parts[key], self.model.get_env()
        if self.on_frames:
            return bool(space.shape != GREY_STACK)
        return is_image_space(space) and (env is None or is_vecenv_wrapped(env, VecTransposeImage))

    def _normalized(self, key: str, part: Tensor) -> Tensor:
        if not (self.normalize and self.normalize.norm_obs):
            return part
        moments = self.normalize.obs_rms.get(key) if key else self.normalize.obs_rms
        if moments is None:
            return part
        mean, spread = moments.mean, np.sqrt(moments.var + self.normalize.epsilon)
        scaled = (part - torch.as_tensor(mean).float()) / torch.as_tensor(spread).float()
        return scaled.clamp(-self.normalize.clip_obs, self.normalize.clip_obs)

    def _unscaled(self, squashed: Tensor) -> Tensor:
        actions = self.model.action_space
        low, high = torch.as_tensor(actions.low.ravel()), torch.as_tensor(actions.high.ravel())
        return low + (squashed + 1) / 2 * (high - low)


def _arguments(model: Any) -> dict[str, Any]:
    """On-policy algorithms pass `use_sde` apart from the rest."""
    apart = {"use_sde": model.use_sde} if isinstance(model.policy, ActorCriticPolicy) else {}
    return {**model.policy_kwargs, **apart}
