"""What the agent does when things go well, and so which of its steps are out of character.

A few small networks imitate the good spells. They are trained briefly on purpose: they learn the
broad policy and not its narrow exceptions, which are what a diagnosis looks for.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from policylens_server.analysis.binning import Floats, is_whole
from policylens_server.analysis.expressions import Mask, States
from policylens_server.analysis.tree import Rows
from policylens_server.traces.trace import Trace

Singles = NDArray[np.float32]

NETWORKS, WIDTH = 3, 48
UPDATES, BATCH, RATE, DECAY = 500, 128, 0.01, 0.1
SAMPLE, KNOWN = 20_000, 3000
REACH = 2.0  # in standard deviations of the most heeded feature
FEW_VALUES = 12  # a whole number with no more values than this may be a code for a category
MOST_CODES = 1024  # in all
HEEDED = 0.1  # of the most heeded feature
CHUNK = 8192
TINY = np.float32(1e-4)


def squared_distances(first: Singles, second: Singles) -> Singles:
    """[first, second], between the rows of each."""
    squares: Singles = first @ (-2 * second.T)
    squares += (first**2).sum(1)[:, None]
    squares += (second**2).sum(1)
    np.maximum(squares, 0, out=squares)
    return squares


class Habits:
    def __init__(self, trace: Trace, good_rows: Rows, rng: np.random.Generator) -> None:
        self.trace = trace
        sample = rng.permutation(good_rows)[:SAMPLE]
        # A state counts once, however often it is met, so that rare ones are learnt too.
        steps = np.column_stack([trace.states[sample], trace.actions[sample]])
        _, distinct, counts = np.unique(steps, axis=0, return_index=True, return_counts=True)
        rows, weights = sample[distinct], np.sqrt(counts)
        self._plan_inputs(trace.states[rng.integers(len(trace.states), size=SAMPLE)])
        inputs = self.encode(trace.states[rows])
        sizes = (inputs.shape[1], WIDTH, WIDTH, len(trace.action_table))
        self.layers = [
            (rng.standard_normal((NETWORKS, fan_in + 1, fan_out)) / np.sqrt(fan_in + 1)).astype(
                "f4"
            )
            for fan_in, fan_out in itertools.pairwise(sizes)
        ]
        batches = rng.choice(len(rows), (UPDATES, NETWORKS, BATCH), p=weights / weights.sum())
        self._train(inputs, trace.actions[rows], batches)
        self.heed = self._heed(inputs[batches[0].ravel()], rng)
        self.heeded: Mask = self.heed > HEEDED
        self.known = self.places(rng.permutation(rows)[:KNOWN])
        gaps = np.sort(squared_distances(self.known[:256], self.known))[:, :2]
        self.reach = max(REACH, 1.5 * float(np.quantile(gaps[:, -1], 0.9)) ** 0.5)

    def oddness(self, rows: Rows) -> Floats:
        """For each step, from 0 for the usual action to 1 for one that is never taken there."""
        oddness = self._surprise(rows)
        odd = np.flatnonzero(oddness > 0.05)
        # Far from every good state, nobody knows what is usual.
        for part in np.array_split(odd, len(odd) // 1024 + 1):
            nearest = squared_distances(self.places(rows[part]), self.known).min(1)
            oddness[part] /= 1 + (nearest / self.reach**2) ** 2
        return oddness

    def _surprise(self, rows: Rows) -> Floats:
        parts = []
        for part in np.array_split(rows, len(rows) // CHUNK + 1):
            chances = self._forward(self.encode(self.trace.states[part]))[-1].mean(0)
            taken = chances[np.arange(len(part)), self.trace.actions[part]]
            parts.append(chances.max(1) - taken)
        return np.concatenate(parts).astype(np.float64)

    def places(self, rows: Rows) -> Singles:
        """States as points, far apart only in the features that the agent heeds."""
        scales = np.sqrt(self.heed[[*self.numeric, *self.coded]]) + np.float32(0.05)
        return self.encode(self.trace.states[rows]) * scales

    def encode(self, states: States) -> Singles:
        numbers = np.arcsinh((self._numbers(states) - self.mean) / self.spread)
        return np.hstack([numbers, states[:, self.coded] == self.codes], dtype=np.float32)

    def _numbers(self, states: States) -> Floats:
        states = states.copy()
        for index, numbers in self.numbers.items():
            states[:, index] = numbers[states[:, index].astype(np.intp)]
        return states[:, self.numeric]

    def _plan_inputs(self, states: States) -> None:
        features = self.trace.features
        # The categories of a Discrete observation are numbers, and near numbers may act alike.
        self.numbers = {i: f.numbers for i, f in enumerate(features) if f.numbers is not None}
        self.numeric = [i for i, f in enumerate(features) if not f.categories or i in self.numbers]
        numbers = self._numbers(states)
        self.mean, self.spread = numbers.mean(0), numbers.std(0) + 1e-12
        self.coded: list[int] = []
        self.codes: list[float] = []
        for index, feature in enumerate(features):
            values, counts = np.unique(states[:, index], return_counts=True)
            if feature.categories or (2 < len(values) <= FEW_VALUES and is_whole(values)):
                common = values[np.argsort(-counts)[: MOST_CODES // len(features)]].tolist()
                self.coded += [index] * len(common)
                self.codes += common

    def _forward(self, inputs: Singles) -> list[Singles]:
        """What goes into each layer, then the probabilities [networks, steps, actions]."""
        flow = [inputs]
        for layer in self.layers[:-1]:
            flow.append(np.maximum(flow[-1] @ layer[:, :-1] + layer[:, -1:], 0))
        logits = flow[-1] @ self.layers[-1][:, :-1] + self.layers[-1][:, -1:]
        chances = np.exp(logits - logits.max(-1, keepdims=True))
        return [*flow, chances / chances.sum(-1, keepdims=True)]

    def _train(self, inputs: Singles, actions: Rows, batches: Rows) -> None:
        """Cross-entropy, by RMSProp with weight decay and a rate that falls to zero."""
        squares = [np.zeros_like(layer) for layer in self.layers]
        for update, batch in enumerate(batches):
            *flow, error = self._forward(inputs[batch])
            error[np.arange(NETWORKS)[:, None], np.arange(BATCH), actions[batch]] -= 1
            rate = RATE * (1 - update / UPDATES)
            for layer, below, square in zip(
                self.layers[::-1], flow[::-1], squares[::-1], strict=True
            ):
                gradient = np.concatenate([below.mT @ error, error.sum(1, keepdims=True)], 1)
                error = error @ layer[:, :-1].mT * (below > 0)
                square += max(0.02, 1 / (update + 1)) * (gradient**2 - square)
                layer -= rate * (gradient / np.sqrt(square + 1e-4) + DECAY * layer)

    def _heed(self, inputs: Singles, rng: np.random.Generator) -> Singles:
        """For each feature, how far shuffling it moves the probabilities; the most is 1."""
        sources = np.array([*self.numeric, *self.coded])
        usual, shuffled = self._forward(inputs)[-1].mean(0), rng.permutation(inputs)
        moved = np.zeros(len(self.trace.features), np.float32)
        for feature in np.unique(sources):
            own = sources == feature
            changed = self._forward(np.where(own, shuffled, inputs))[-1].mean(0)
            moved[feature] = np.abs(changed - usual).mean()
        heed: Singles = (moved + TINY) / (moved.max() + TINY)
        return heed
