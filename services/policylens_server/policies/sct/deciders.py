"""The ways to get from an SCT's tokens to its decisions. Every array has the batch's axis first."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.models.contract import Decision, Floats, Patches, from_outputs, grid_of
from policylens_server.policies.sessions import CPU_BATCH, FIXED_BATCHES, Runtime

log = logging.getLogger(__name__)
# Of slots, in one run on the CPU. With more, the tables of their distances leave the cache.
CPU_PAIRS = 2**16
Group = tuple[Indices | slice, int]  # some rows of a batch, and the slots that they need


class Decider(Protocol):
    def find(self, tokens: Floats) -> Floats:
        """All that decisions need of each frame, as a row, from tokens [n, patches, token]."""

    def decide(self, found: Sequence[Floats]) -> Decision:
        """From what was found in each frame of the history, oldest first."""


class PlainDecider:
    """Runs the graph's `decide` half as it was exported."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        self._size = grid_of(model).size
        self._session = runtime.open(graph, [model.history * self._size * n for n in FIXED_BATCHES])

    def find(self, tokens: Floats) -> Floats:
        return tokens.reshape(len(tokens), -1).copy()

    def decide(self, found: Sequence[Floats]) -> Decision:
        tokens = np.stack(found, 1)
        return from_outputs(self._session.run(tokens.reshape(-1, tokens.shape[2] // self._size)))


class SlotDecider:
    """Finds each frame's objects once, and runs only about as many slots as are in use.

    A frame's row holds its number of slots, its places, and then each part, padded with zeros to K.
    """

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        from policylens_server.policies.sct.slot_graphs import SLOTS, cut  # slow to import

        graphs, keep = cut(graph, model), model.keep
        self._find, self._decide = (
            runtime.open(part, FIXED_BATCHES, {SLOTS: keep}) for part in graphs[:2]
        )
        self._reads, self._bias = graphs.reads, graphs.bias
        self._keep, self._concepts, self._size = keep, len(model.concepts), grid_of(model).size
        self._fixed = runtime.fixed_sizes
        # Each number of slots is a run of its own, so they come in steps.
        step = keep if self._fixed else 8 if keep <= 48 else 16
        self._slots_for = np.minimum(np.arange(keep + 1).clip(1) + step - 1, keep + step - 1)
        self._slots_for = np.minimum(self._slots_for // step * step, keep)
        # For each number of slots, the columns and the shape of each part.
        self._layouts: dict[int, list[tuple[slice, list[int]]]] = {}
        for slots in set(self._slots_for.tolist()):
            self._layouts[slots], self._width = [], 1 + keep
            for part in graphs.parts:
                shape, whole = (
                    [count if size == SLOTS else int(size) for size in part]
                    for count in (slots, keep)
                )
                columns = slice(self._width, self._width + math.prod(shape))
                self._layouts[slots].append((columns, [-1, *shape]))
                self._width += math.prod(whole)

    def find(self, tokens: Floats) -> Floats:
        # As sct/networks/objects.py ranks them: the open patches by concept, and then the rest.
        every, size = tokens.reshape(-1, tokens.shape[2]), self._size
        (opened,) = (every[:, 0] > 0).nonzero()
        turns = np.full(len(every), self._concepts, np.int32)
        turns[opened] = every.take(opened, 0)[:, 4:].argmax(1)
        ranks = turns.reshape(-1, size) * size + np.arange(size, dtype=np.int32)
        ranks.sort()
        first = ranks[:, : self._keep].astype(np.int64)
        concepts = first // size
        places: Indices = first - concepts * size
        kept = every.take(places + np.arange(0, len(every), size)[:, None], 0)
        needed = self._slots_for[(concepts < self._concepts).sum(1)]

        found = np.zeros((len(tokens), self._width), np.float32)
        found[:, 0], found[:, 1 : 1 + self._keep] = needed, places
        for rows, slots in self._groups(needed):
            parts = self._find.run(kept[rows, :slots], concepts[rows, :slots], places[rows, :slots])
            for (columns, _), part in zip(self._layouts[slots], parts, strict=True):
                found[rows, columns] = part.reshape(len(part), -1)
        return found

    def decide(self, found: Sequence[Floats]) -> Decision:
        count, keep = len(found[0]), self._keep
        # Each frame's number of slots, its places and its gates.
        heads = np.concatenate([frame[:, None, : 1 + 2 * keep] for frame in found], 1)
        outputs: list[NDArray[Any]] = []
        for rows, slots in self._groups(heads[:, :, 0].max(1).astype(int)):
            layout = self._layouts[slots]
            pieces = self._decide.run(
                *[
                    found[age][rows, layout[part][0]].reshape(layout[part][1])
                    for age, part in self._reads
                ]
            )
            outputs = outputs or [
                *[np.empty((count, *piece.shape[1:]), np.float32) for piece in pieces[:3]],
                *[np.zeros((count, keep, *piece.shape[2:]), np.float32) for piece in pieces[3:]],
            ]
            for output, piece in zip(outputs[:3], pieces, strict=False):
                output[rows] = piece
            for output, piece in zip(outputs[3:], pieces[3:], strict=True):
                output[rows, :slots] = piece
        logits, concept_votes, value, *of_slots = outputs
        places, gates = heads[:, :, 1 : 1 + keep].astype(np.int64), heads[:, :, 1 + keep :]
        bias = self._bias[None].repeat(count, 0)
        return Decision(logits, bias, concept_votes, value, Patches(places, gates, *of_slots))

    def _groups(self, needed: Indices) -> Iterator[Group]:
        if len(needed) == 1 or self._fixed:
            yield slice(None), int(needed[0])
            return
        for slots in set(needed.tolist()):
            (rows,) = (needed == slots).nonzero()
            most = min(max(CPU_PAIRS // slots**2, 1), 2 * CPU_BATCH)
            for start in range(0, len(rows), most):
                yield rows[start : start + most], slots


def open_decider(model: Model, graph: bytes, runtime: Runtime) -> Decider:
    """By slots, if that gives the graph's own answers. Anyone may have made an uploaded graph."""
    if model.architecture == "sparse" and model.history > 1:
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
