"""Exports an agent to ONNX, and refuses to unless ONNX Runtime agrees with torch."""

import sys
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx.utils
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.export import Dim

from policylens_common.patches import Pixels
from policylens_server.envs.vector import MakeVector, VectorEnv
from policylens_server.errors import PreconditionError
from policylens_server.models.contract import OUTPUTS, Decision, to_outputs
from policylens_server.policies.sct.slot_graphs import (
    DECIDE_OUTPUTS,
    FIND_INPUTS,
    FOUND,
    READ,
    SLOTS,
)
from policylens_server.policies.sessions import Runtime, Session
from policylens_server.sct.networks import objects
from policylens_server.sct.networks.agent import Agent
from policylens_server.sct.networks.sparse import SparseAgent

TOLERANCE = 1e-4


def export(agent: Agent, frames: Pixels, metadata: dict[str, str]) -> bytes:
    """One graph from `frames` [n, history, H, W, 3] to the outputs of the contract."""
    agent = agent.cpu().eval()
    example, batch = torch.as_tensor(frames[:2]), Dim("batch")
    if isinstance(agent, SparseAgent):
        model = _export_in_parts(agent, example, batch)
    else:
        model = _trace(agent, _named(agent.explain, OUTPUTS), {"frames": example}, OUTPUTS, batch)
    onnx.helper.set_model_props(model, metadata)
    exported: bytes = model.SerializeToString()
    check_parity(agent, exported, frames)
    return exported


@torch.no_grad()
def check_parity(agent: Agent, exported: bytes, frames: Pixels) -> None:
    session = Session(exported, Runtime(threads=torch.get_num_threads())).session
    names = ("logits", "attention", "votes", "places", "gates")
    allowed = TOLERANCE / agent.vote_unit
    for chunk in np.array_split(frames, -(-len(frames) // 8)):
        expected = to_outputs(agent.explain(torch.as_tensor(chunk)))
        for name, actual in zip(names, session.run(names, {"frames": chunk}), strict=True):
            gap = np.abs(actual - expected[name].numpy()).max()
            if not gap <= allowed:
                raise PreconditionError(
                    f"export failed: ONNX Runtime and torch differ by {gap:.2g} in {name}, "
                    f"above the {allowed:.2g} allowed"
                )


@torch.no_grad()
def own_play(agent: Agent, make_vector: MakeVector, count: int = 32, gap: int = 16) -> Pixels:
    """Real inputs [count, history, H, W, 3], from games that the agent plays."""
    envs = VectorEnv(make_vector(4), agent.grid, seed=0)
    observer, restarted = agent.observer(envs.frames), np.ones(4, np.bool_)
    seen = []
    for _ in range(count // 4 * gap):
        logits, _ = agent(observer(envs.frames, restarted))
        actions = torch.distributions.Categorical(logits=logits).sample()
        restarted = envs.step(actions.cpu().numpy()).restarted
        seen.append(agent.grid.crop(envs.frames))
    ends = range(gap, len(seen) + 1, gap)
    return np.concatenate([np.stack(seen[end - agent.history : end], 1) for end in ends])


@torch.no_grad()
def _export_in_parts(agent: SparseAgent, frames: Tensor, batch: Any) -> onnx.ModelProto:
    """Traced apart and then joined, so that the graph splits cleanly at the joints."""
    patches, places = agent.cut(frames)
    tokens = agent.encoder(patches, places)
    joints = {"patches": patches, "patch_places": places}
    every_patch = agent.history * agent.grid.size * batch
    whole = _trace(agent, agent.cut, {"frames": frames}, list(joints), batch)
    parts = [_trace(agent, agent.encoder, joints, ["tokens"], Dim("patches")).graph]
    if agent.network.architecture == "sparse":
        parts += _slot_parts(agent, tokens, batch, every_patch)
    else:
        decide = _named(agent.decide, OUTPUTS)
        parts.append(_trace(agent, decide, {"tokens": tokens}, OUTPUTS, every_patch).graph)
    for part in parts:
        whole.graph.node.extend(part.node)
        whole.graph.initializer.extend(part.initializer)
        whole.graph.value_info.extend([*part.input, *part.output])
    whole = onnx.utils.Extractor(whole).extract_model(["frames"], list(OUTPUTS))  # drops the unused
    onnx.checker.check_model(whole)
    return whole


def _slot_parts(
    agent: SparseAgent, tokens: Tensor, batch: Any, every_patch: Any
) -> list[onnx.GraphProto]:
    """From tokens to the outputs, by way of the two parts that slot_graphs.py extracts."""

    def select(tokens: Tensor) -> tuple[Tensor, ...]:
        return objects.select(tokens.reshape(-1, agent.grid.size, tokens.shape[-1]), agent.slots)

    selected = dict(zip(FIND_INPUTS, select(tokens), strict=True))
    example = agent.find(*selected.values())
    kept, each = example._asdict(), len(example)

    def decide_from(*fields: Tensor) -> Decision[Tensor]:
        starts = range(0, len(fields), each)
        return agent.decide_from([type(example)(*fields[start : start + each]) for start in starts])

    found = [FOUND.format(field=field) for field in kept]
    read = {
        READ.format(frame=frame, field=field): tensor[frame :: agent.history].clone()
        for frame in range(agent.history)
        for field, tensor in kept.items()
    }
    if agent.network.objects:
        of_voters = [name for name in read if "/object_" in name]
    else:
        of_voters = [name for name in read if not name.endswith(("anchor", "anchored", "facing"))]
    decide = _named(decide_from, DECIDE_OUTPUTS)
    return [
        _trace(agent, select, {"tokens": tokens}, FIND_INPUTS, every_patch).graph,
        _trace(agent, agent.find, selected, found, Dim("frames"), FIND_INPUTS).graph,
        _by_frame(example._fields, agent.history, agent.slots),
        _trace(agent, decide, read, DECIDE_OUTPUTS, batch, of_voters).graph,
    ]


def _by_frame(fields: Sequence[str], history: int, slots: int) -> onnx.GraphProto:
    """Sorts what was found by frame. Tracing these few nodes would take seconds."""
    graph = onnx.GraphProto()

    def add(operator: str, source: str, constants: list[list[int]], output: str) -> None:
        names = [f"{output}/{index}" for index in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, map(np.array, constants), names))
        graph.node.append(helper.make_node(operator, [source, *names], [output]))

    for frame, field in product(range(history), fields):
        # The frames of each history lie in turn along the batch.
        strided = [[frame], [sys.maxsize], [0], [history]]
        add("Slice", FOUND.format(field=field), strided, READ.format(frame=frame, field=field))
    for name, field, kind in (
        ("places", "places", onnx.TensorProto.INT64),
        ("gates", "gate", onnx.TensorProto.FLOAT),
    ):
        add("Reshape", FOUND.format(field=field), [[-1, history, slots]], name)
        graph.output.append(helper.make_tensor_value_info(name, kind, ["batch", history, slots]))
    return graph


def _named(
    method: Callable[..., Decision[Tensor]], names: Sequence[str]
) -> Callable[..., list[Tensor]]:
    def outputs(*inputs: Tensor) -> list[Tensor]:
        every = to_outputs(method(*inputs))
        return [every[name] for name in names]

    return outputs


class _Method(nn.Module):
    """Torch exports only a module's `forward`."""

    def __init__(self, owner: nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.method = owner, method

    def forward(self, *inputs: Tensor) -> Any:
        return self.method(*inputs)


def _trace(
    agent: Agent,
    method: Callable[..., Any],
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    length: Any,
    with_slots: Sequence[str] = (),
) -> onnx.ModelProto:
    """The inputs' first axis may have any `length`, and those `with_slots` any number of them."""
    slots = Dim(SLOTS)
    free_axes = [
        {0: length, 1: slots} if name in with_slots and example.shape[1] > 1 else {0: length}
        for name, example in inputs.items()
    ]
    program = torch.onnx.export(
        _Method(agent, method).eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_shapes=(tuple(free_axes),),
        opset_version=20,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, which hold this machine's paths.
    for entry in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        entry.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    for initializer in model.graph.initializer:
        initializer.ClearField("metadata_props")
    prefixed: onnx.ModelProto = onnx.compose.add_prefix(
        model, f"{outputs[0]}/", rename_inputs=False, rename_outputs=False
    )
    return prefixed
