"""What the agent does when things go well, and so which of its actions are odd.

A few small networks imitate the good segments. They are trained briefly on purpose: they learn the
broad policy and not its narrow exceptions, which are what a diagnosis looks for.

They are written in NumPy for speed. On 20,000 steps they take 0.5 s of a diagnosis's 3 s, where
scikit-learn's MLPClassifier takes 2.4 s for as many updates, and 2 s to load.
"""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from policylens_server.analysis.amounts import amounts_of, spreads
from policylens_server.analysis.arrays import Floats, Mask, Rows, States, is_whole
from policylens_server.traces.trace import Ending, Trace

Singles = NDArray[np.float32]

NETWORKS, WIDTH = 3, 48
UPDATES, BATCH, RATE, DECAY = 500, 128, 0.01, 0.1
HUBER = 0.1  # in spreads; a larger error pulls no harder, so exceptions are not learnt
SAMPLE, KNOWN = 20_000, 3000
REACH = 2.0  # in standard deviations of the most important feature
FEW_VALUES = 12  # a whole number with no more values than this may be a code for a category
MOST_CODES = 1024  # in all
RELEVANT = 0.1  # of the most important feature
HELD_OUT = 8  # one good episode in so many shows how far amounts usually miss the networks'
# An amount is as likely odd as not if it misses by twice as much as 95% of those do, and by most
# of its part's spread.
USUAL_MISS, ODD_MISSES, LEAST_ODD_MISS = 0.95, 2, 0.7
CHUNK = 8192
TINY = np.float32(1e-4)


def squared_distances(first: Singles, second: Singles) -> Singles:
    """[first, second], between the rows of each. SciPy's `cdist` takes twice as long."""
    squares: Singles = first @ (-2 * second.T)
    squares += (first**2).sum(1)[:, None]
    squares += (second**2).sum(1)
    np.maximum(squares, 0, out=squares)
    return squares


class UsualActions:
    def __init__(self, trace: Trace, good_rows: Rows, rng: np.random.Generator) -> None:
        self.trace, amounts = trace, amounts_of(trace)
        self.amounts = ((amounts - amounts.mean(0)) / spreads(amounts)).astype(np.float32)
        sample = held_out = rng.permutation(good_rows)[:SAMPLE]
        if amounts.size:
            episode = np.cumsum(np.r_[False, trace.endings[:-1] != Ending.CONTINUES])[sample]
            held = np.unique(episode, return_inverse=True)[1] % HELD_OUT == HELD_OUT - 1
            if held.any():
                sample, held_out = sample[~held], sample[held]
        # A state counts once, however often it is met, so that rare ones are learnt too.
        steps = np.column_stack([trace.states[sample], trace.actions[sample]])
        _, distinct, counts = np.unique(steps, axis=0, return_index=True, return_counts=True)
        rows, weights = sample[distinct], np.sqrt(counts)
        self._plan_inputs(trace.states[rng.integers(len(trace.states), size=SAMPLE)])
        inputs = self.encode(trace.states[rows])
        sizes = (inputs.shape[1], WIDTH, WIDTH, amounts.shape[1] or len(trace.action_table))
        self.layers = [
            (rng.standard_normal((NETWORKS, a + 1, b)) / np.sqrt(a + 1)).astype(np.float32)
            for a, b in itertools.pairwise(sizes)  # the last row holds the biases
        ]
        batches = rng.choice(len(rows), (UPDATES, NETWORKS, BATCH), p=weights / weights.sum())
        self._train(inputs, rows, batches)
        if amounts.size:
            usual_miss = float(np.quantile(self._misses(held_out), USUAL_MISS))
            self.odd_miss = max(ODD_MISSES * usual_miss, LEAST_ODD_MISS)
        self.importance = self._importance(inputs[batches[0].ravel()], rng)
        self.relevant: Mask = self.importance > RELEVANT
        self.known = self.embed(rng.permutation(rows)[:KNOWN])
        gaps = np.sort(squared_distances(self.known[:256], self.known))[:, :2]
        self.reach = max(REACH, 1.5 * float(np.quantile(gaps[:, -1], 0.9)) ** 0.5)

    def oddness(self, rows: Rows) -> Floats:
        """For each step, from 0 for the usual action to 1 for one that is never taken there."""
        chunks = np.array_split(rows, len(rows) // CHUNK + 1)
        oddness = np.concatenate([self._surprise(chunk) for chunk in chunks], dtype=np.float64)
        odd = np.flatnonzero(oddness > 0.05)
        # The networks cannot be trusted far from every good state, so oddness fades there.
        for part in np.array_split(odd, len(odd) // 1024 + 1):
            nearest = squared_distances(self.embed(rows[part]), self.known).min(1)
            oddness[part] /= 1 + (nearest / self.reach**2) ** 2
        return oddness

    def _surprise(self, rows: Rows) -> Singles:
        if self.amounts.size:
            return 1 - 1 / (1 + (self._misses(rows) / self.odd_miss) ** 4)
        chances = self._outputs(rows).mean(0)
        return chances.max(1) - chances[np.arange(len(rows)), self.trace.actions[rows]]

    def _misses(self, rows: Rows) -> Singles:
        """In spreads, how far the furthest part is from what the nearest network gives for it."""
        return np.abs(self._outputs(rows) - self.amounts[rows]).min(0).max(1)

    def _outputs(self, rows: Rows) -> Singles:
        return self._forward(self.encode(self.trace.states[rows]))[-1]

    def embed(self, rows: Rows) -> Singles:
        """States as points, far apart only in the features that the agent acts on."""
        scales = np.sqrt(self.importance[[*self.numeric, *self.coded]]) + np.float32(0.05)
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
        """What goes into each layer, then the amounts or probabilities [networks, steps, n]."""
        flow = [inputs]
        for layer in self.layers[:-1]:
            flow.append(np.maximum(flow[-1] @ layer[:, :-1] + layer[:, -1:], 0))
        last = flow[-1] @ self.layers[-1][:, :-1] + self.layers[-1][:, -1:]
        return [*flow, last if self.amounts.size else softmax(last, axis=-1)]

    def _train(self, inputs: Singles, rows: Rows, batches: Rows) -> None:
        """Cross-entropy or Huber's loss, by RMSProp with weight decay and a falling rate."""
        squares = [np.zeros_like(layer) for layer in self.layers]
        for update, batch in enumerate(batches):
            *flow, error = self._forward(inputs[batch])
            if self.amounts.size:
                error = np.clip((error - self.amounts[rows[batch]]) / HUBER, -1, 1)
            else:
                taken = self.trace.actions[rows[batch]]
                error[np.arange(NETWORKS)[:, None], np.arange(BATCH), taken] -= 1
            rate = RATE * (1 - update / UPDATES)
            for layer, below, square in zip(
                self.layers[::-1], flow[::-1], squares[::-1], strict=True
            ):
                gradient = np.concatenate([below.mT @ error, error.sum(1, keepdims=True)], 1)
                error = error @ layer[:, :-1].mT * (below > 0)
                square += max(0.02, 1 / (update + 1)) * (gradient**2 - square)
                layer -= rate * (gradient / np.sqrt(square + 1e-4) + DECAY * layer)

    def _importance(self, inputs: Singles, rng: np.random.Generator) -> Singles:
        """For each feature, how far shuffling it moves the outputs; the most is 1."""
        sources = np.array([*self.numeric, *self.coded])
        usual, shuffled = self._forward(inputs)[-1].mean(0), rng.permutation(inputs)
        moved = np.zeros(len(self.trace.features), np.float32)
        for feature in np.unique(sources):
            own = sources == feature
            changed = self._forward(np.where(own, shuffled, inputs))[-1].mean(0)
            moved[feature] = np.abs(changed - usual).mean()
        return (moved + TINY) / (moved.max() + TINY)
