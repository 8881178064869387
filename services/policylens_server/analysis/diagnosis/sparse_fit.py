"""Fits a few terms, each an input or the product of two, by orthogonal matching pursuit.

scikit-learn's would need every product as a column, and those grow as the square of the inputs.
"""

from collections.abc import Sequence

import numpy as np

from policylens_server.analysis.amounts import spreads
from policylens_server.analysis.arrays import Floats

Term = tuple[int, ...]  # the columns that are multiplied

MOST_TERMS = 16
SHORTLIST = 12
TINY = 1e-9


def standardized(values: Floats) -> Floats:
    return (values - values.mean(axis=0)) / spreads(values)


def products(inputs: Floats, terms: Sequence[Term]) -> Floats:
    """[rows, 1 + terms]: a constant, and then each term."""
    return np.column_stack([inputs[:, list(term)].prod(axis=1) for term in [(), *terms]])


class SparseFit:
    def __init__(self, inputs: Floats) -> None:
        """`inputs` [rows, columns] are standardized."""
        self.inputs = inputs
        self.padded = np.column_stack([inputs, np.ones(len(inputs))]).astype(np.float32)
        squares = self.padded**2
        self.norms = np.sqrt(squares.T @ squares) + TINY

    def terms(self, target: Floats, least: float) -> list[Term]:
        """The terms that each explain `least` of the target's variance, beside the others."""
        enough, chosen = least * target.var() + TINY**2, list[Term]()
        while len(chosen) < MOST_TERMS:
            term, gain = self._best_addition(chosen, target)
            if gain < enough:
                break
            chosen.append(term)
        # An early pick may only have stood in for later ones.
        while chosen:
            misfits = [self.misfit([t for t in chosen if t != term], target) for term in chosen]
            if min(misfits) - self.misfit(chosen, target) >= enough:
                break
            del chosen[int(np.argmin(misfits))]
        return chosen

    def misfit(self, terms: Sequence[Term], target: Floats) -> float:
        """The variance that these terms leave."""
        return float(self._residuals(terms, target).var())

    def _residuals(self, terms: Sequence[Term], targets: Floats) -> Floats:
        design = products(self.inputs, terms)
        return targets - design @ np.linalg.lstsq(design.T @ design, design.T @ targets)[0]

    def _best_addition(self, chosen: list[Term], target: Floats) -> tuple[Term, float]:
        """Every input is tried, and those products that go most with what is left."""
        left, width = self._residuals(chosen, target), self.inputs.shape[1]
        weighted = self.padded * left.astype(np.float32)[:, None]
        likeness = np.triu(np.abs(weighted.T @ self.padded) / self.norms)[:width, :width]
        pairs = np.unravel_index(np.argsort(-likeness, axis=None)[:SHORTLIST], likeness.shape)
        options = [
            *((column,) for column in range(width)),
            *map(tuple, np.transpose(pairs).tolist()),
        ]
        news = self._residuals(chosen, products(self.inputs, options)[:, 1:])
        gains = (left @ news / len(left)) ** 2 / (news.var(axis=0) + TINY)
        return options[gains.argmax()], float(gains.max())
