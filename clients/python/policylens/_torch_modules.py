"""Brings a torch module to the plain form, whatever it returns and wherever it keeps its memory."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, distributions, nn

from policylens._plain_policy import PROBES, PlainPolicy, batch_axis, play_module
from policylens._trace_input import States
from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import PolicyLensError, invalid

RESETS = ("reset_memory", "reset")  # as legged_gym and Isaac Lab name them


def plain_module(
    policy: nn.Module,
    settings: ImportSettings,
    on_frames: bool,
    example: Any,
    states: States | None,
) -> PlainPolicy:
    with torch.no_grad():
        original = copy.deepcopy(policy).cpu().eval()  # the user's own keeps its device and mode
    given = _guess_example(original, on_frames, states) if example is None else example
    try:
        with torch.no_grad():
            if hasattr(original, "in_keys"):
                from policylens._torchrl import TorchRlActor

                original = TorchRlActor(original, given, settings).eval()
                given = original.example
            given = given if isinstance(given, tuple) else (given,)
            if len(given) == 2 and isinstance(given[1], tuple):
                original, given = _PairedState(original).eval(), (given[0], *given[1])
            rows, *state = map(_tensor, given)
            state = [torch.zeros_like(_first_of_batch(part, len(rows))) for part in state]
            return _plain(original, _probes_like(rows), tuple(state), settings)
    except PolicyLensError:
        raise
    except Exception as error:  # it is someone else's code, and may raise anything
        raise invalid(
            f"the module gives no scores for its input ({str(error).strip().splitlines()[-1]}): "
            "give an `example` of that input, batch first"
        ) from None


def _plain(
    original: nn.Module, probes: Tensor, state: tuple[Tensor, ...], settings: ImportSettings
) -> PlainPolicy:
    if not state and (buffers := _memory_buffers(original, probes)):
        return _with_buffers_as_state(original, buffers, probes, settings)
    module = _Outputs(original, probes, state, settings)
    first, again = (play_module(module, state, probes[:1]) for _ in range(2))
    if first.tobytes() != again.tobytes():
        raise invalid(
            "the module gives other outputs each time for the same input. If it samples, give one "
            "that returns its logits or its mean. If it has a memory, keep that in buffers, or "
            "take it as arguments and return it"
        )
    return PlainPolicy(module, probes, state, module.has_value, partial(play_module, module, state))


class _Outputs(nn.Module):
    """Keeps a module's scores, value and next state, and drops the rest, such as a `log_std`."""

    def __init__(
        self, module: nn.Module, probes: Tensor, state: Sequence[Tensor], settings: ImportSettings
    ) -> None:
        super().__init__()
        self.module = module
        outputs = _flattened(module(probes[:1], *(part.clone() for part in state)))
        if len(outputs) <= len(state):
            raise invalid("the module must give its scores, then any value, then each next state")
        scores, *others = outputs[: len(outputs) - len(state)]
        if isinstance(scores, distributions.Distribution):
            settings.outputs = settings.outputs or _kind_of(scores)
        # Beside one amount, another number of its shape could as well be its deviation.
        values = [
            index
            for index, other in enumerate(others, 1)
            if other.numel() == 1 and (_scores_of(scores).numel() > 1 or other.ndim < 2)
            if not isinstance(other, nn.Parameter)
        ]
        self.has_value = len(values) == 1
        self._values, self._state_from = values[: self.has_value], len(outputs) - len(state)
        self.eval()

    def forward(self, observation: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        return self.kept(self.module(observation, *state))

    def kept(self, returned: Any) -> tuple[Tensor, ...]:
        outputs = _flattened(returned)
        values = [outputs[index] for index in self._values]
        return _scores_of(outputs[0]), *values, *outputs[self._state_from :]


class _PairedState(nn.Module):
    """For a module that takes its state as one tuple, as an LSTM takes `(h, c)`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, observation: Tensor, *state: Tensor) -> Any:
        return self.module(observation, state)


def _kind_of(distribution: distributions.Distribution) -> str:
    return "logits" if hasattr(distribution, "logits") else "amounts"


def _scores_of(output: Any) -> Tensor:
    """A distribution's logits or mean, or else the tensor itself."""
    scores: Tensor = output
    if isinstance(output, distributions.Distribution):
        scores = getattr(output, "logits" if _kind_of(output) == "logits" else "mean")
    return scores


def _memory_buffers(module: nn.Module, probes: Tensor) -> list[str]:
    """The buffers that a step changes. They are cleared, if the module has a call for that."""
    trial = copy.deepcopy(module)
    for probe in probes:
        trial(probe[None].clone())
    after = dict(trial.named_buffers())
    changed = [name for name, buffer in module.named_buffers() if not buffer.equal(after[name])]
    for reset in RESETS if changed else ():
        getattr(module, reset, lambda: None)()
    for name in changed:
        buffer = attrgetter(name)(module)
        if buffer.ndim < 2 or buffer.shape[batch_axis(buffer)] != 1:
            raise invalid(
                f"each step changes the module's buffer {name!r}, of shape {list(buffer.shape)}, "
                "which is no memory for a batch of one. If it is a running statistic, freeze it"
            )
        if buffer.any():
            raise invalid(
                f"the module's memory {name!r} is not zero: clear it, as a new episode does"
            )
    return changed


def _with_buffers_as_state(
    original: nn.Module, names: list[str], probes: Tensor, settings: ImportSettings
) -> PlainPolicy:
    state = tuple(attrgetter(name)(original).clone() for name in names)
    scripted = isinstance(original, torch.jit.ScriptModule)
    lifted = (_ScriptedBuffers if scripted else _Buffers)(copy.deepcopy(original), names).eval()
    module = _Outputs(lifted, probes, state, settings)

    def play(game: Tensor) -> NDArray[Any]:
        fresh = copy.deepcopy(original)
        return play_module(lambda step: module.kept(fresh(step)), (), game)

    return PlainPolicy(module, probes, state, module.has_value, play)


class _Buffers(nn.Module):
    """Takes the buffers `names` of a module as arguments, and returns them after its outputs."""

    def __init__(self, module: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self._names = module, names

    def forward(self, observation: Tensor, *state: Tensor) -> tuple[Any, ...]:
        for name, part in zip(self._names, state, strict=True):
            owner, _, attribute = name.rpartition(".")
            setattr(self.module.get_submodule(owner), attribute, part.clone())
        return self.module(observation), *(attrgetter(name)(self.module) for name in self._names)


class _ScriptedBuffers(torch.jit.ScriptModule):
    """`_Buffers` in TorchScript, since a trace cannot see into a scripted module's buffers."""

    def __init__(self, module: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module = module
        buffers = {f"state_{number}": f"self.module.{name}" for number, name in enumerate(names)}
        lines = [f"def forward(self, observation, {', '.join(buffers)}):"]
        lines += [f"{buffer} = {argument}.clone()" for argument, buffer in buffers.items()]
        lines += [f"return self.module(observation), {', '.join(buffers.values())}"]
        self.define("\n    ".join(lines) + "\n")


def _guess_example(module: nn.Module, on_frames: bool, states: States | None) -> Tensor:
    weights = next(module.parameters(), torch.zeros(1))
    if states is not None:
        width = states.values.shape[1]
        shape = next((shape for shape in states.shapes if math.prod(shape) == width), (width,))
        # A grid goes flat into a network that starts with a dense layer.
        flat = weights.ndim == 2 and not any(isinstance(m, nn.Flatten) for m in module.modules())
        return (
            torch.as_tensor(states.values[:1])
            .reshape(1, *[width] if flat else shape)
            .to(weights.dtype)
        )
    if on_frames and weights.ndim == 4:
        grey = weights.shape[1] == 4
        return torch.zeros(1, 4, 84, 84) if grey else torch.zeros(1, 210, 160, 3, dtype=torch.uint8)
    for layer in module.modules():
        if not on_frames and isinstance(layer, nn.Linear):
            return torch.zeros(1, layer.in_features, dtype=layer.weight.dtype)
    raise invalid("give an `example` of the module's input, batch first")


def _probes_like(rows: Tensor) -> Tensor:
    """The example's rows, and others near its first."""
    near, rng = rows[:1].repeat_interleave(PROBES, 0), torch.Generator().manual_seed(0)
    if near.is_floating_point():
        near += torch.randn(near.shape, generator=rng)
    elif near.dtype == torch.uint8:
        near.random_(generator=rng)
    return torch.cat([rows[:PROBES], near])


def _first_of_batch(state: Tensor, batch: int) -> Tensor:
    if state.ndim == 3 and state.shape[1] == batch:
        return state[:, :1]
    return state[:1] if len(state) == batch else state


def _tensor(given: Any) -> Tensor:
    return torch.as_tensor(given).detach().cpu()


def _flattened(outputs: Any) -> list[Any]:
    if isinstance(outputs, tuple | list):
        return [leaf for part in outputs for leaf in _flattened(part)]
    return [outputs]
