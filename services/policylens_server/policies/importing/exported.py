"""A policy's file as its framework wrote it: what each input and output is, and how it is run."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Flags
from policylens_server.policies.importing.graph import Graph
from policylens_server.policies.importing.heads import action_heads, heads_of, value_output
from policylens_server.policies.network import MASK_NAMES, NUMBERS, Port
from policylens_server.policies.sessions import Runtime, Session

# Inputs that are no observation, and what they hold for one step without noise.
SETTINGS = {"seq_lens": 1, "sequence_length": 1, "epsilon": 0}
# What tells a state's input from its output: `h_in` and `h_out`, `out_state.1` and `out_state`.
DIRECTION = re.compile(r"(?<![a-z])(ins?|outs?|input|output|next|new)(?![a-z])|\.\d+$|_")
CELLS = ("LSTM", "GRU", "RNN")
CELL_STATES = ((5, 1), (6, 2))  # the place of each state among a cell's inputs, and its outputs
Tensors = dict[str, NDArray[Any]]


class ExportedFile:
    def __init__(self, graph: Graph, values: int) -> None:
        """`values` is the size of a state, or 0 for a policy on frames."""
        self.graph, self._values, self.reads_frames = graph, values, not values
        self._session = _open(graph)
        self.inputs = [Port.of(entry) for entry in self._session.session.get_inputs()]
        for port in self.inputs:
            if port.dtype not in NUMBERS:
                raise InvalidInputError(f"expected numbers in each input; found {port}")
        first = self.inputs[0].shape if self.inputs else ()
        self.batch = max(first[0], 0) if first[1:] else int(first != (-1,))  # 0 if any will do
        self._samples = self._run({port.name: self._blank(port) for port in self.inputs})
        self.mask = next((port for port in self.inputs[1:] if port.name in MASK_NAMES), None)
        free = [p for p in self.inputs if p is not self.mask and p.name not in SETTINGS]

        pairs = self._pair_states(free)
        free = [port for port in free if port not in pairs]
        outputs = [o for o in self._outputs_that_read([*free, *pairs]) if o not in pairs.values()]
        if not (free and outputs):
            raise InvalidInputError("expected an action; found no output that depends on its input")
        self.heads = action_heads(graph, outputs, self._samples)
        rows = {name: self._first_row(self._samples, name) for name in outputs}
        self.value = value_output(graph, outputs, self.heads, rows)

        read = self._read_by([head.tensor for head in self.heads], pairs)
        self.observations = [port for port in free if port.name in read] or free[:1]
        arrays = [port for port in free if port.name in read or port.shape[1:]]
        if values == sum(map(self.size, arrays)):  # the trace has the unused inputs too
            self.observations = arrays
        critic_reads = self._read_by([self.value], pairs)
        if any(port.name in critic_reads for port in free if port not in self.observations):
            self.value, critic_reads = "", set()
        read |= critic_reads
        self.states = {port: output for port, output in pairs.items() if port.name in read}
        self.mask = self.mask if self.mask and self.mask.name in read else None
        if not self.batch and any(-1 not in port.shape for port in self.states):
            self.batch = 1

    @property
    def ignored(self) -> list[Port]:
        used = (*self.observations, *self.states, self.mask)
        return [port for port in self.inputs if port not in used]

    def is_batched(self, port: Port) -> bool:
        return len(port.shape) > 1 or port.shape in ((-1,), (self.batch,))

    def row_shape(self, port: Port) -> tuple[int, ...]:
        """Of one observation."""
        if port.shape[1:] == (-1,):
            return (self._values or 1,)
        return tuple(map(abs, port.shape[self.is_batched(port) :]))

    def size(self, port: Port) -> int:
        return math.prod(self.row_shape(port))

    def head_size(self, tensor: str) -> int:
        return self._first_row(self._samples, tensor).size

    def play(self, observations: NDArray[Any], starts: Flags) -> Tensors:
        """[steps, size] of each head, its output and the value. Each step is run by itself."""
        wanted = {name for head in self.heads for name in (head.tensor, head.output)}
        steps: dict[str, list[NDArray[Any]]] = {name: [] for name in wanted | {self.value} if name}
        ends = np.cumsum([self.size(port) for port in self.observations])[:-1]
        blank = {port.name: self._blank(port) for port in self.inputs}
        feed = dict(blank)
        for observation, start in zip(observations, starts, strict=True):
            if start:
                feed = dict(blank)
            for port, part in zip(
                self.observations, np.split(observation.ravel(), ends), strict=True
            ):
                feed[port.name] = np.resize(part.astype(port.dtype), blank[port.name].shape)
            outputs = self._run(feed)
            feed |= {port.name: outputs[output] for port, output in self.states.items()}
            for name, rows in steps.items():
                rows.append(self._first_row(outputs, name))
        return {name: np.stack(rows) for name, rows in steps.items()}

    def _pair_states(self, inputs: Sequence[Port]) -> dict[Port, str]:
        """Each recurrent input's output: one of its shape that depends on it.

        Between several, the wiring of a cell decides, and then the names.
        """
        cells, pairs = self._cell_pairs(), {}
        candidates = {
            port: [
                output
                for output in self._outputs_that_read([port])
                if self._samples[output].shape == self._blank(port).shape
            ]
            for port in inputs
        }
        for port, outputs in candidates.items():
            wired = [output for output in outputs if (port.name, output) in cells]
            stem = DIRECTION.sub("", port.name.lower())
            named = [name for name in outputs if stem == DIRECTION.sub("", name.lower()) != ""]
            if len(found := wired if len(wired) == 1 else named) == 1:
                pairs[port] = found[0]
        # Shape alone is trusted only for an input that the trace has no values for.
        action = next(iter(self._outputs_that_read(inputs)), "")
        for port in inputs[:0:-1]:
            rest = [one for one in inputs if one not in pairs]
            spare = [name for name in candidates[port] if name not in (action, *pairs.values())]
            if port in rest and len(spare) == 1 and sum(map(self.size, rest)) > self._values:
                pairs[port] = spare[0]
        return {port: pairs[port] for port in inputs if port in pairs}

    def _cell_pairs(self) -> set[tuple[str, str]]:
        graph, pairs = self.graph, set()
        for node in graph.model.graph.node:
            for before, after in CELL_STATES if node.op_type in CELLS else ():
                if node.input[before:] and node.output[after:]:
                    outputs = [o for o in graph.outputs if node.output[after] in graph.origins(o)]
                    sources = graph.ancestors(node.input[before])
                    pairs |= {(source, output) for source in sources for output in outputs}
        return pairs

    def _outputs_that_read(self, inputs: Sequence[Port]) -> list[str]:
        names = {port.name for port in inputs}
        return [output for output in self.graph.outputs if self.graph.ancestors(output) & names]

    def _read_by(self, tensors: Sequence[str], states: Mapping[Port, str]) -> set[str]:
        """What they depend on, at this step or through a state."""
        read = self.graph.ancestors(*tensors)
        for _ in states:
            read |= self.graph.ancestors(*(states[port] for port in states if port.name in read))
        return read

    def _blank(self, port: Port) -> NDArray[Any]:
        shape = [abs(size) for size in port.shape]
        if port.shape[1:] == (-1,):
            shape[1] = self._values or 1
        if port.shape[:1] == (-1,):
            shape[0] = self.batch or 1
        return np.full(shape, SETTINGS.get(port.name, port.name in MASK_NAMES), port.dtype)

    def _first_row(self, tensors: Tensors, name: str) -> NDArray[Any]:
        rows = self.batch or 1
        if tensors[name].size % rows:
            raise InvalidInputError(f"expected a row of {name!r} for each row of the input")
        return np.asarray(tensors[name].reshape(rows, -1)[0])

    def _run(self, feed: Tensors) -> Tensors:
        try:
            outputs = self._session.run(*(feed[name] for name in self._session.inputs))
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InvalidInputError(f"the policy fails on its input: {error}") from None
        return dict(zip(self._session.outputs, map(np.asarray, outputs), strict=True))


def _open(graph: Graph) -> Session:
    """It also gives every tensor that might hold the action's scores."""
    found = [head for output in graph.outputs for head in heads_of(graph, output)]
    heads = {tensor for head in found for tensor in (head.tensor, head.choice) if tensor}
    outputs = graph.model.graph.output
    outputs.extend(onnx.ValueInfoProto(name=name) for name in sorted(heads - {*graph.outputs}))
    for entry in outputs:  # exporters often declare the batch of their example
        if entry.type.HasField("tensor_type"):
            entry.type.tensor_type.ClearField("shape")
    try:
        return Session(graph.model.SerializeToString(), Runtime())
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not load: {error}") from None
