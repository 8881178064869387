"""Exports an agent to ONNX, and refuses to unless ONNX Runtime agrees with torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from policylens_common.patches import Pixels
from policylens_server.envs.vector import MakeVector, VectorEnv
from policylens_server.errors import PreconditionError
from policylens_server.models.contract import OUTPUTS, Decision, to_outputs
from policylens_server.sct.networks.agent import Agent
from policylens_server.sct.networks.sparse import SparseAgent

TOLERANCE = 1e-4


def export(agent: Agent, frames: Pixels, metadata: dict[str, str]) -> bytes:
    """One graph from `frames` [n, history, H, W, 3] to the outputs of the contract."""
    agent = agent.cpu().eval()
    example, batch = torch.as_tensor(frames[:2]), torch.export.Dim("batch")
    if isinstance(agent, SparseAgent):
        model = _export_in_parts(agent, example, batch)
    else:
        model = _trace(agent, _flat(agent.explain), {"frames": example}, OUTPUTS, batch)
    onnx.helper.set_model_props(model, metadata)
    exported: bytes = model.SerializeToString()
    check_parity(agent, exported, frames)
    return exported


@torch.no_grad()
def check_parity(agent: Agent, exported: bytes, frames: Pixels) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
    names = ("logits", "attention", "votes", "places", "gates")
    for chunk in np.array_split(frames, -(-len(frames) // 8)):
        expected = to_outputs(agent.explain(torch.as_tensor(chunk)))
        for name, actual in zip(names, session.run(names, {"frames": chunk}), strict=True):
            gap = np.abs(actual - expected[name].numpy()).max()
            if not gap <= TOLERANCE:
                raise PreconditionError(
                    f"export failed: ONNX Runtime and torch differ by {gap:.2g} in {name}, "
                    f"above the {TOLERANCE:g} allowed"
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


def _export_in_parts(agent: SparseAgent, frames: Tensor, batch: Any) -> onnx.ModelProto:
    """Traced apart and then joined, so that the graph splits cleanly at the joints."""
    with torch.no_grad():
        patches, places = agent.cut(frames)
        tokens = agent.encoder(patches, places)
    joints = {"patches": patches, "patch_places": places}
    every_patch = agent.history * agent.grid.size * batch
    whole = _trace(agent, agent.cut, {"frames": frames}, list(joints), batch)
    for part in (
        _trace(agent, agent.encoder, joints, ["tokens"], torch.export.Dim("patches")),
        _trace(agent, _flat(agent.decide), {"tokens": tokens}, OUTPUTS, every_patch),
    ):
        whole.graph.node.extend(part.graph.node)
        whole.graph.initializer.extend(part.graph.initializer)
        whole.graph.value_info.extend(part.graph.input)
        del whole.graph.output[:]
        whole.graph.output.extend(part.graph.output)
    onnx.checker.check_model(whole)
    return whole


def _flat(method: Callable[[Tensor], Decision[Tensor]]) -> Callable[[Tensor], tuple[Tensor, ...]]:
    return lambda inputs: tuple(to_outputs(method(inputs)).values())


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
) -> onnx.ModelProto:
    program = torch.onnx.export(
        _Method(agent, method).eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_shapes=(tuple({0: length} for _ in inputs),),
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
