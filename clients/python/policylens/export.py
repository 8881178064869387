"""Exports a torch module or a Stable-Baselines3 model to ONNX, and checks it against the original.

It runs on the user's machine, so that a server never sees a pickle. It needs the `export` extra.
"""

import io
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from policylens._plain_policy import PlainPolicy, agree, batch_axis
from policylens._torch_modules import plain_module
from policylens._trace_input import States
from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import invalid

GAMES = 3  # that the export plays side by side, in one batch
MOST_STATES = 1000
MOST_STEPS = 100  # of each game, for a policy with a memory
MOST_VALUES = 2**17  # of all the observations that are compared; the evaluator is slow on images


def export_policy(
    policy: Any,
    settings: ImportSettings,
    on_frames: bool,
    example: Any,
    vec_normalize: Any,
    states: States | None = None,
) -> bytes:
    """A policy's ONNX file.

    Args:
        policy: A Stable-Baselines3 model or a torch module.
        settings: Gets what the policy itself tells of its outputs.
        on_frames: Whether it reads frames, and not feature vectors.
        example: An input [1, ...], or None.
        vec_normalize: As for `Client.import_policy`.
        states: The user's own, [n, features]. The file must give what the original gives, on these
            and on made-up ones.

    Example:
        >>> graph = export_policy(PPO.load("cartpole.zip"), ImportSettings(), False, None, None)
    """
    if hasattr(policy, "policy") and hasattr(policy, "observation_space"):
        from policylens._sb3 import plain_model

        plain = plain_model(policy, settings, on_frames, vec_normalize, states)
    elif isinstance(policy, nn.Module):
        plain = plain_module(policy, settings, on_frames, example, states)
    else:
        raise invalid(
            "a policy is an ONNX file, a Stable-Baselines3 model or a torch module, not a "
            f"{type(policy).__name__}"
        )
    games = _games(plain, states)
    with torch.no_grad():
        expected = np.stack([plain.play(game) for game in games])
    # A module that was written for one observation at a time is exported for just one.
    for batch in (GAMES, 1):
        try:
            graph = _trace(plain, batch)
            found = np.concatenate([_play(graph, plain, some) for some in games.split(batch)])
        except Exception as error:  # it is someone else's code, and may raise anything
            cause = f"the policy cannot be exported ({str(error).strip().splitlines()[-1][:200]})"
            continue
        differing = ~agree(found, expected)
        if not differing.any():
            return graph
        cause = (
            f"the export does not give what the original gives, on {differing.sum():,} of "
            f"{differing.size:,} states. An export keeps only one side of an `if` on the data: use "
            "`torch.where`. It also loses any memory that is neither an argument nor a buffer"
        )
    raise invalid(f"{cause}. You can also export it yourself, and import the ONNX file")


def _games(plain: PlainPolicy, states: States | None) -> Tensor:
    """Observations [GAMES, steps, ...]: made-up ones, and as many of the user's as time allows."""
    observations = plain.probes
    if states is not None and states.values.shape[1] == observations[0].numel():
        steps, width = states.values.shape
        most = min(GAMES * MOST_STEPS if plain.state else MOST_STATES, MOST_VALUES // width + 1)
        rows = np.linspace(0, steps - 1, min(most, steps)).astype(np.intp)
        if width < most:  # a branch on a threshold shows at a feature's extremes
            rows = np.unique([*rows, *states.values.argmin(0), *states.values.argmax(0)])
        own = torch.as_tensor(states.values[rows]).to(observations.dtype)
        observations = torch.cat([own.reshape(-1, *observations.shape[1:]), observations])
    steps = -(-len(observations) // GAMES)
    filled = observations[torch.arange(GAMES * steps) % len(observations)]
    return filled.reshape(GAMES, steps, *filled.shape[1:])


def _trace(plain: PlainPolicy, batch: int) -> bytes:
    names = ["observation", *(f"state_{number}" for number in range(len(plain.state)))]
    outputs = ["scores", *["value"] * plain.has_value, *(f"next_{name}" for name in names[1:])]
    axes = [0, *map(batch_axis, plain.state)]
    output_axes = [0] * (1 + plain.has_value) + axes[1:]
    free = zip(names + outputs, axes + output_axes, strict=True)
    # Two rows are traced and three are checked, which shows any size that the trace has fixed.
    rows = zip((plain.probes[:1], *plain.state), axes, strict=True)
    inputs = tuple(_repeated(row, min(batch, 2), axis) for row, axis in rows)
    module, file = plain.module, io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns that it is deprecated, and of tracing
        # The tracing exporter takes a fraction of a second, but cannot call a scripted module.
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            module = torch.jit.trace(module, inputs, check_trace=False)
        torch.onnx.export(
            module,
            inputs,
            file,  # type: ignore[arg-type]
            input_names=names,
            output_names=outputs,
            dynamic_axes={name: {axis: "batch"} for name, axis in free} if batch > 1 else None,
            dynamo=False,
        )
    return file.getvalue()


def _play(graph: bytes, plain: PlainPolicy, games: Tensor) -> NDArray[Any]:
    """The export's scores and value [games, steps, outputs]."""
    evaluator, count = ReferenceEvaluator(graph), len(games)
    state = [_repeated(part, count, batch_axis(part)).numpy() for part in plain.state]
    at_once = count > 1 and not state
    steps = []
    for observations in [games.flatten(0, 1)] if at_once else games.unbind(1):
        feed = {f"state_{number}": part for number, part in enumerate(state)}
        outputs: Any = evaluator.run(None, feed | {"observation": observations.numpy()})
        results, state = outputs[: 1 + plain.has_value], outputs[1 + plain.has_value :]
        steps.append(np.concatenate([part.reshape(len(observations), -1) for part in results], 1))
    return np.stack(steps, 1).reshape(count, games.shape[1], -1)


def _repeated(part: Tensor, count: int, axis: int) -> Tensor:
    return part.repeat_interleave(count, axis)
