"""A TorchRL actor as a module on tensors. Only this file needs that library."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, set_interaction_type
from torch import Tensor, nn

from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import invalid

FIRST_STEP = "is_init"  # our state starts from zeros, so no step needs to clear it
# What an actor may write, in the order in which we look for its scores.
SCORES = {"action_value": "q-values", "logits": "logits", "probs": "probabilities"}


class TorchRlActor(nn.Module):
    """Takes (observation, *state). Several observations come flat, one after another."""

    def __init__(self, actor: Any, example: Any, settings: ImportSettings) -> None:
        super().__init__()
        self.actor = actor
        self._memory = [key for key in actor.in_keys if ("next", key) in actor.out_keys]
        keys = [key for key in actor.in_keys if key not in (*self._memory, FIRST_STEP)]
        if len(keys) == 1 and not isinstance(example, Mapping):
            example = {keys[0]: example}
        if not isinstance(example, Mapping):
            raise invalid(f"the actor reads {keys}: give a batch of them, by key, as `example`")
        parts = [torch.as_tensor(example[key])[:1] for key in keys]
        self._shapes = {key: part.shape[1:] for key, part in zip(keys, parts, strict=True)}
        observation = parts[0]
        if len(keys) > 1:
            observation = torch.cat([part.reshape(1, -1).float() for part in parts], 1)
            settings.observation_keys[:] = [k if isinstance(k, str) else "_".join(k) for k in keys]
        written = self._act(observation, ())
        self._scores = next((key for key in SCORES if key in written), "action")
        if self._scores == "action" and not written["action"].is_floating_point():
            raise invalid(f"the actor chooses an action, but writes none of {', '.join(SCORES)}")
        settings.outputs = settings.outputs or SCORES.get(self._scores, "amounts")
        self._outputs: list[Any] = [
            self._scores,
            *(["state_value"] if "state_value" in written else []),
        ]
        self._outputs += [("next", key) for key in self._memory]
        self.example = observation, *(written["next", key] for key in self._memory)

    def forward(self, observation: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        written = self._act(observation, state)
        return tuple(written[key] for key in self._outputs)

    def _act(self, observation: Tensor, state: tuple[Tensor, ...]) -> Any:
        parts: Any = [observation]
        if len(self._shapes) > 1:
            flat = observation.split([math.prod(shape) for shape in self._shapes.values()], 1)
            parts = [p.reshape(-1, *s) for p, s in zip(flat, self._shapes.values(), strict=True)]
        given = dict(zip([*self._shapes, *self._memory], [*parts, *state], strict=False))
        if self._memory:
            given[FIRST_STEP] = torch.zeros(len(observation), 1, dtype=torch.bool)
        with set_interaction_type(InteractionType.DETERMINISTIC):
            return self.actor(
                TensorDict(given, batch_size=[len(observation)] if self._memory else [])
            )
