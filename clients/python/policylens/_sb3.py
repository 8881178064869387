"""A model of Stable-Baselines3 or sb3-contrib as one module, from its environment's observation."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens._plain_policy import PROBES, PlainPolicy, agree, play_module
from policylens._sb3_inputs import GREY_STACK, Input, inputs_of
from policylens._trace_input import States
from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import invalid

# A policy is known by the network that acts, so that sb3-contrib need not be installed.
NETWORKS = ("action_net", "q_net", "quantile_net", "actor")


def plain_model(
    model: Any, settings: ImportSettings, on_frames: bool, vec_normalize: Any, states: States | None
) -> PlainPolicy:
    if not any(hasattr(model.policy, name) for name in NETWORKS):
        raise invalid(
            f"a {type(model.policy).__name__} is no actor-critic, Q-network or actor that is known "
            "here: export it to ONNX yourself"
        )
    module = Sb3Policy(model, inputs_of(model, on_frames, vec_normalize, states), on_frames)
    module.describe(settings)
    if on_frames and model.observation_space.shape == GREY_STACK:
        _describe_atari(model.get_env(), settings)
    return PlainPolicy(module, module.probes(), module.start(), module.has_value, module.play)


def _describe_atari(env: Any, settings: ImportSettings) -> None:
    """A grey stack comes from `make_atari_env`. An attached one tells which settings it had."""
    settings.atari_wrapper = True
    spec = env.get_attr("spec", 0)[0] if env else None
    if spec is None or "repeat_action_probability" not in spec.kwargs:
        return
    if not settings.HasField("sticky_actions"):
        settings.sticky_actions = spec.kwargs["repeat_action_probability"]
    if settings.HasField("frame_skip"):
        return
    own = spec.kwargs.get("frameskip", 4)
    pooled = env.get_attr("_skip", 0)[0] if env.has_attr("_skip") else 1  # of MaxAndSkipEnv
    if not isinstance(own, int) or min(own, pooled) > 1:
        raise invalid(
            f"{spec.id} skips {own} frames itself, and the wrapper {pooled} of those, which cannot "
            "be played here. Give the nearest `frame_skip`"
        )
    settings.frame_skip = own * pooled
    if not settings.HasField("pool_frames"):
        settings.pool_frames = pooled > 1


class Sb3Policy(nn.Module):
    """Takes frames [n, H, W, 3] or [n, 4, 84, 84], or else an observation as [n, features].

    Its state is the stacks that it keeps, and then each LSTM's hidden and cell state.
    """

    def __init__(self, model: Any, inputs: dict[str, Input], on_frames: bool) -> None:
        super().__init__()
        self.model, self.inputs, self.on_frames = model, inputs, on_frames
        self.policy: Any = _fresh_copy(model)
        self.eval()
        self.has_value = hasattr(self.policy, "value_net")
        lstms = (getattr(self.policy, name, None) for name in ("lstm_actor", "lstm_critic"))
        self._lstms = [lstm for lstm in lstms if lstm is not None]
        self._stacks = [key for key, part in inputs.items() if part.stacked_here > 1]
        actions, self.action_parts = model.action_space, []
        self.outputs = "logits" if self.has_value else "q-values"
        if isinstance(actions, spaces.Box):
            self.outputs = "amounts"
        elif isinstance(actions, spaces.MultiDiscrete):
            self.action_parts = actions.nvec.tolist()
        elif isinstance(actions, spaces.MultiBinary):
            self.action_parts = [2] * math.prod(actions.shape)

    def describe(self, settings: ImportSettings) -> None:
        """Fills in what the model says of its own inputs and outputs."""
        if settings.outputs not in ("", self.outputs):
            raise invalid(f"this model gives {self.outputs}, not {settings.outputs}")
        settings.outputs = self.outputs
        if "Maskable" in type(self.policy).__name__:
            settings.other_agent = True  # its trace has no masks, without which it acts otherwise
        settings.observation_keys[:] = filter(None, self.inputs)
        settings.action_parts[:] = self.action_parts or settings.action_parts

    def start(self) -> tuple[Tensor, ...]:
        stacks = [torch.zeros(1, math.prod(self.inputs[key].memory_shape)) for key in self._stacks]
        hidden = [torch.zeros(lstm.num_layers, 1, lstm.hidden_size) for lstm in self._lstms]
        cells = [part.clone() for part in hidden for _ in range(2)]
        return (*stacks, *cells)

    def probes(self) -> Tensor:
        """Made-up observations."""
        whole, parts = copy.deepcopy(self.model.observation_space), []
        whole.seed(0)
        samples = [whole.sample() for _ in range(PROBES)]
        for key, part in self.inputs.items():
            values = torch.as_tensor(np.array([one[key] if key else one for one in samples]))
            # Some spaces have bounds of 1e38, far beyond what a network can take.
            values = values.clamp(-10, 10) if values.is_floating_point() else values
            values = values.permute(0, 2, 3, 1) if part.transposed else values
            values = values.reshape(-1, *part.shape)
            parts.append(values.narrow(part.axis, 0, part.step_shape[part.axis]).contiguous())
        return parts[0] if self.on_frames else torch.cat([p.flatten(1).float() for p in parts], 1)

    def forward(self, observations: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        policy, (inputs, stacks) = self.policy, self._prepare(observations, state)
        if self.has_value:
            scores, value, cells = self._actor_critic(inputs, state[len(stacks) :])
            return scores, value, *stacks, *cells
        if hasattr(policy, "q_net"):
            return policy.q_net(inputs), *stacks
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(inputs).mean(1), *stacks
        if hasattr(policy.actor, "get_action_dist_params"):  # SAC, TQC and CrossQ
            return self._unscaled(policy.actor.get_action_dist_params(inputs)[0].tanh()), *stacks
        return self._unscaled(policy.actor(inputs)), *stacks

    def play(self, game: Tensor) -> NDArray[Any]:
        """This module's outputs over a game, checked against the model's own `predict`."""
        outputs = play_module(self, self.start(), game)
        scores = outputs[:, :-1] if self.has_value else outputs
        stacks, memory, chosen = self.start(), None, []
        for observation in game:
            inputs, stacks = self._prepare(observation[None], stacks)
            arrays = self._as_arrays(inputs)
            action, memory = self.model.policy.predict(arrays, memory, deterministic=True)
            chosen.append(action.ravel())
        if not self._gives(scores, np.array(chosen)):
            raise invalid("this model's policy is not the stock one: export it to ONNX yourself")
        return outputs

    def _as_arrays(self, inputs: Any) -> Any:
        """In the shapes of the model's own space, where a Discrete has no axis."""
        space = self.model.observation_space
        if isinstance(inputs, dict):
            return {key: part.numpy().reshape(1, *space[key].shape) for key, part in inputs.items()}
        return inputs.numpy().reshape(1, *space.shape)

    def _gives(self, scores: NDArray[Any], chosen: NDArray[Any]) -> bool:
        """Whether `scores` [steps, outputs] lead to the actions `chosen` [steps, parts]."""
        if self.outputs == "amounts":
            return bool(agree(scores, chosen).all())
        parts = np.split(scores, np.cumsum(self.action_parts[:-1], dtype=int), 1)
        steps = np.arange(len(scores))
        taken = [part[steps, one] for part, one in zip(parts, chosen.T.astype(int), strict=True)]
        return bool(agree(np.array(taken), np.array([part.max(1) for part in parts])).all())

    def _prepare(
        self, observations: Tensor, state: Sequence[Tensor]
    ) -> tuple[Any, tuple[Any, ...]]:
        """What the policy takes, and the next stacks."""
        inputs, stacks, start = {}, dict(zip(self._stacks, state, strict=False)), 0
        for key, part in self.inputs.items():
            given, size = observations, math.prod(part.step_shape)
            if not self.on_frames:
                given = observations[:, start : start + size].reshape(-1, *part.step_shape)
                start += size
            inputs[key], stack = part.prepare(given, stacks.get(key))
            if stack is not None:
                stacks[key] = stack
        return inputs.get("", inputs), tuple(stacks.values())

    def _actor_critic(
        self, inputs: Any, cells: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        policy, features = self.policy, self.policy.extract_features(inputs)
        latents = [features, features] if policy.share_features_extractor else list(features)
        next_cells: list[Tensor] = []
        for index, lstm in enumerate(self._lstms):
            output, after = lstm(latents[index][None], tuple(cells[2 * index : 2 * index + 2]))
            latents[index] = output[0]
            next_cells += after
        if len(self._lstms) == 1:
            latents[1] = latents[0] if policy.shared_lstm else policy.critic(latents[1])
        scores = policy.action_net(policy.mlp_extractor.forward_actor(latents[0]))
        value = policy.value_net(policy.mlp_extractor.forward_critic(latents[1]))[:, 0]
        if self.outputs == "amounts":
            low, high = self._bounds()
            squashed = policy.squash_output
            scores = (
                self._unscaled(scores.tanh()) if squashed else scores.maximum(low).minimum(high)
            )
        elif policy.action_net.out_features < sum(self.action_parts):
            # A MultiBinary action has the logit of each part's 1, against its 0.
            scores = torch.stack([0 * scores, scores], 2).flatten(1)
        return scores, value, next_cells

    def _unscaled(self, squashed: Tensor) -> Tensor:
        low, high = self._bounds()
        return low + (squashed + 1) / 2 * (high - low)

    def _bounds(self) -> tuple[Tensor, Tensor]:
        actions = self.model.action_space
        return torch.as_tensor(actions.low.ravel()), torch.as_tensor(actions.high.ravel())


def _fresh_copy(model: Any) -> Any:
    """On the CPU. A policy that has just learnt holds tensors that `deepcopy` refuses."""
    arguments = dict(model.policy_kwargs)
    if hasattr(model.policy, "value_net") and hasattr(model.policy, "use_sde"):
        arguments["use_sde"] = model.use_sde  # on-policy algorithms pass it apart from the rest
    policy = model.policy_class(
        model.observation_space, model.action_space, lambda _: 0, **arguments
    )
    policy.load_state_dict(model.policy.state_dict())
    return policy
