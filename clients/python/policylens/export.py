"""Exports a torch module or a Stable-Baselines3 model to ONNX, and checks it against the original.

It runs on the user's machine, so that a server never sees a pickle. It needs the `export` extra.
"""

import copy
import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import invalid

PROBES = 3
TOLERANCE = 1e-4


def export_policy(
    policy: Any, settings: ImportSettings, on_frames: bool, example: Any, vec_normalize: Any
) -> bytes:
    """The ONNX file. What the policy itself tells of its outputs is put into `settings`."""
    if hasattr(policy, "policy") and hasattr(policy, "observation_space"):
        from policylens._sb3 import Sb3Policy

        module = Sb3Policy(policy, on_frames, vec_normalize)
        module.describe(settings)
        probes, expected = module.probe(PROBES)
        return _export(module, [torch.as_tensor(probes)], expected)
    if not isinstance(policy, nn.Module):
        raise invalid(
            "a policy is an ONNX file, a Stable-Baselines3 model or a torch module, not a "
            f"{type(policy).__name__}"
        )
    original = copy.deepcopy(policy).cpu().eval()  # the user's own keeps its device and mode
    given = _guess_example(original, on_frames) if example is None else example
    inputs = [_probes_like(part) for part in (given if isinstance(given, tuple) else (given,))]
    try:
        with torch.no_grad():
            expected = _as_tuple(original(*inputs))[0].numpy()
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        shapes = ", ".join(f"{part.dtype} {list(part.shape)}" for part in inputs)
        raise invalid(
            f"the module gives no tensor of scores for {shapes} ({error}): give an `example` of "
            "its input, batch first"
        ) from None
    return _export(original, inputs, expected)


def _export(module: nn.Module, inputs: Sequence[Tensor], expected: NDArray[Any]) -> bytes:
    """The module takes (observation, *state), and gives scores or (scores, value?, *next_state)."""
    states = [f"state_{number}" for number in range(len(inputs) - 1)]
    with torch.no_grad():
        extra = len(_as_tuple(module(*inputs))) - 1 - len(states)
    if extra not in (0, 1):
        raise invalid("the module must give its scores, then any value, then each next state")
    names = ["observation", *states]
    outputs = ["scores", *["value"] * extra, *(f"next_{name}" for name in states)]
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns that it is deprecated, and of tracing
        # The tracing exporter takes a fraction of a second, and follows any Python control flow.
        torch.onnx.export(
            module,
            tuple(part[:2] for part in inputs),
            file,  # type: ignore[arg-type]
            input_names=names,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in names + outputs},
            dynamo=False,
        )
    feed = {name: part.numpy() for name, part in zip(names, inputs, strict=True)}
    found: Any = next(iter(ReferenceEvaluator(file.getvalue()).run(["scores"], feed)))
    if found.shape != expected.shape or not np.allclose(found, expected, TOLERANCE, TOLERANCE):
        raise invalid(
            "the export does not give what the original gives. Does the policy sample, or branch "
            "on its input? Export it yourself, and import the ONNX file"
        )
    return file.getvalue()


def _guess_example(module: nn.Module, on_frames: bool) -> Tensor:
    for layer in module.modules():
        if on_frames and isinstance(layer, nn.Conv2d):
            grey = layer.in_channels == 4
            return (
                torch.zeros(1, 4, 84, 84)
                if grey
                else torch.zeros(1, 210, 160, 3, dtype=torch.uint8)
            )
        if not on_frames and isinstance(layer, nn.Linear):
            return torch.zeros(1, layer.in_features, dtype=layer.weight.dtype)
    raise invalid("give an `example` of the module's input, batch first")


def _probes_like(example: Any) -> Tensor:
    """The example's first row, and others near it."""
    row, rng = torch.as_tensor(example).detach().cpu()[:1], torch.Generator().manual_seed(0)
    rows = row.repeat_interleave(PROBES, 0)
    if rows.is_floating_point():
        rows[1:] += torch.randn(rows[1:].shape, generator=rng)
    elif rows.dtype == torch.uint8:
        rows[1:].random_(generator=rng)
    return rows


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
