"""The ways to get from an SCT's tokens to its decisions. Every array has the batch's axis first."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.models.contract import Decision, Floats, Patches, from_outputs, grid_of
from policylens_server.policies.sessions import CPU_BATCH, Arrays, Runtime, Session

log = logging.getLogger(__name__)
# Of slots, in one run on the CPU. With more, the tables of their distances leave the cache.
CPU_PAIRS = 2**16
Rows = Indices | slice  # of a batch
Layout = list[tuple[slice, tuple[int, ...]]]  # each tensor's columns in a row, and its shape


class Decider(Protocol):
    def find(self, tokens: Floats) -> Floats:
        """All that decisions need of each frame, from tokens [n, patches, token]."""

    def decide(self, found: Sequence[Floats]) -> Decision:
        """From what was found in each frame of the history, oldest first."""


class PlainDecider:
    """Runs the graph's `decide` half as it was exported."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        self._session = Session(graph, runtime, model.history * grid_of(model).size)

    def find(self, tokens: Floats) -> Floats:
        return tokens

    def decide(self, found: Sequence[Floats]) -> Decision:
        tokens = np.stack(found, 1)
        return from_outputs(self._session.run(tokens.reshape(-1, tokens.shape[-1])))


class SlotDecider:
    """Finds each frame's objects once, and runs only about as many slots as are in use.

    A frame's row holds the slots that its voters need, its K places, and then each output of the
    graph's `find` part, with room for K slots. The first of those outputs is the gates.
    """

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        import onnx  # these three are slow to import

        from policylens_server.policies.sct.older_graphs import recognise_parts
        from policylens_server.policies.sct.slot_graphs import SLOTS, extract_parts, row_shape

        parsed, keep = onnx.load_from_string(graph), model.keep
        parts = extract_parts(parsed) or recognise_parts(parsed, model)
        voters = parts.objects or keep
        self._find = Session(parts.find.SerializeToString(), runtime)
        self._decide = Session(parts.decide.SerializeToString(), runtime)
        self._frames = [frame for frame, _ in parts.reads]
        self._keep, self._concepts = keep, len(model.concepts)
        self._places = np.arange(grid_of(model).size, dtype=np.int32)

        # Each number of slots takes a run of its own, so the numbers come in steps.
        step = 8 if keep <= 48 else 16
        steps = np.ceil(np.arange(keep + 2) / step).astype(int).clip(min=1)
        self._patch_slots = (steps * step).clip(max=keep)  # for each count of patches
        self._voter_slots = (steps * step).clip(max=voters)

        def layout(tensors: Sequence[Any], starts: Sequence[int], slots: int) -> Layout:
            shapes = [[slots if n == SLOTS else int(n) for n in row_shape(one)] for one in tensors]
            return [
                (slice(start, start + math.prod(shape)), (-1, *shape))
                for start, shape in zip(starts, shapes, strict=True)
            ]

        outputs, inputs = parts.find.graph.output, parts.decide.graph.input
        widths = [columns.stop for columns, _ in layout(outputs, [0] * len(outputs), keep)]
        *starts, self._width = accumulate(widths, initial=1 + keep)
        read = [starts[output] for _, output in parts.reads]
        self._outputs = {n: layout(outputs, starts, n) for n in set(self._patch_slots.tolist())}
        self._inputs = {n: layout(inputs, read, n) for n in set(self._voter_slots.tolist())}
        self._owners = slice(starts[1], starts[1] + keep) if parts.objects else None

    def find(self, tokens: Floats) -> Floats:
        kept, concepts, places = self._select(tokens)
        needed = self._patch_slots[(concepts < self._concepts).sum(1)]
        found = np.zeros((len(tokens), self._width), np.float32)
        found[:, 0], found[:, 1 : 1 + self._keep] = needed, places
        for rows, slots in self._groups(needed):
            outputs = self._find.run(
                kept[rows, :slots], concepts[rows, :slots], places[rows, :slots]
            )
            for (columns, _), output in zip(self._outputs[slots], outputs, strict=True):
                found[rows, columns] = output.reshape(len(output), -1)
        if self._owners:  # whole objects vote, and they are fewer than their patches
            found[:, 0] = self._voter_slots[1 + found[:, self._owners].max(1).astype(int)]
        return found

    def decide(self, found: Sequence[Floats]) -> Decision:
        keep = self._keep
        starts = np.concatenate([frame[:, None, : 1 + 2 * keep] for frame in found], 1)
        needed, places, gates = starts[..., 0], starts[..., 1 : 1 + keep], starts[..., 1 + keep :]
        runs = []
        for rows, slots in self._groups(needed.max(1)):
            inputs = [
                found[frame][rows, columns].reshape(shape)
                for frame, (columns, shape) in zip(self._frames, self._inputs[slots], strict=True)
            ]
            runs.append((rows, self._decide.run(*inputs)))
        logits, bias, concept_votes, value, *of_slots = _merge(runs, len(starts), keep)
        patches = Patches(places.astype(np.int64), gates, *of_slots)
        return Decision(logits, bias, concept_votes, value, patches)

    def _select(self, tokens: Floats) -> tuple[Floats, Indices, Indices]:
        """As `objects.select` does it in the graph, where it takes several times as long."""
        count, size, _ = tokens.shape
        every = tokens.reshape(count * size, -1)
        (opened,) = (every[:, 0] > 0).nonzero()
        strongest = np.full(len(every), self._concepts, np.int32)
        strongest[opened] = every.take(opened, 0)[:, 4:].argmax(1)
        ranks = strongest.reshape(count, size) * size + self._places
        ranks.sort()
        concepts, places = np.divmod(ranks[:, : self._keep], size, dtype=np.int64)
        return every.take(places + np.arange(0, len(every), size)[:, None], 0), concepts, places

    def _groups(self, needed: NDArray[Any]) -> Iterator[tuple[Rows, int]]:
        """Rows of the batch that can run together, and the slots that they need."""
        if len(needed) == 1:
            yield slice(None), int(needed[0])
            return
        for slots in map(int, set(needed.tolist())):
            (rows,) = (needed == slots).nonzero()
            most = min(max(CPU_PAIRS // slots**2, 1), 2 * CPU_BATCH)
            for start in range(0, len(rows), most):
                yield rows[start : start + most], slots


def _merge(runs: Sequence[tuple[Rows, Arrays]], count: int, keep: int) -> list[Floats]:
    """The outputs of `decide` for a whole batch. All but the first four are padded to K slots."""
    first = runs[0][1]
    of_games = [np.empty((count, *part.shape[1:]), np.float32) for part in first[:4]]
    of_slots = [np.zeros((count, keep, *part.shape[2:]), np.float32) for part in first[4:]]
    for rows, outputs in runs:
        for whole, part in zip(of_games, outputs, strict=False):
            whole[rows] = part
        for whole, part in zip(of_slots, outputs[4:], strict=True):
            whole[rows, : part.shape[1]] = part
    return of_games + of_slots


def open_decider(model: Model, graph: bytes, runtime: Runtime) -> Decider:
    """By slots, if that gives the graph's own answers. Anyone may have made an uploaded graph."""
    if model.architecture == "sparse":
        try:
            quick = SlotDecider(model, graph, runtime)
            _check_agreement(model, quick, PlainDecider(model, graph, Runtime()))
        except Exception as error:  # ONNX's and ONNX Runtime's errors share no other base
            log.warning("%s runs slowly, since its graph cannot be cut: %r", model.name, error)
        else:
            return quick
    return PlainDecider(model, graph, runtime)


def _check_agreement(model: Model, *deciders: Decider) -> None:
    """On made-up tokens: a screen that is nearly empty, one half full, and one overfull."""
    size, rng = grid_of(model).size, np.random.default_rng(0)
    tokens = rng.uniform(-1, 1, (model.history, 3, size, 4 + len(model.concepts)))
    tokens[..., 0] = np.array([[2], [model.keep / 2], [2 * model.keep]]) - rng.permutation(size)
    ours, theirs = (one.decide(list(map(one.find, tokens.astype(np.float32)))) for one in deciders)
    kept = theirs.seen.gates[:, -1] > 0
    pairs = [
        *zip(ours[:4], theirs[:4], strict=True),
        *zip(ours.seen[:2], theirs.seen[:2], strict=True),
    ]
    pairs += [(a[kept], b[kept]) for a, b in zip(ours.seen[2:7], theirs.seen[2:7], strict=True)]
    if not all(np.allclose(*pair, 1e-3, 1e-3) for pair in pairs):
        raise ValueError("its parts do not give what the whole gives")
