"""Conditions on a state, as words for a reader and as expressions for a program."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.caps.binning import Floats, is_whole
from policylens_server.caps.expressions import Mask, States, quote
from policylens_server.traces.trace import Feature

EXCEPT = "anything but"
_NEGATIONS = (
    (r"^not? ", ""),
    (r" is not ", " is "),
    (r" is ", " is not "),
    # "ball rising", but not "slowly rising" or "in training"
    (r"^(?!(?:almost|still|just|very|\w+ly|\w+ing) )(\w{4,}) (?=\w{3,}ing\b)", r"\1 not "),
)


@dataclass(frozen=True)
class Range:
    """A numeric feature is at least `low` and below `high`."""

    feature: int
    low: float = -math.inf
    high: float = math.inf

    def __call__(self, states: States) -> Mask:
        values = states[:, self.feature]
        return (self.low <= values) & (values < self.high)


class Scale:
    """Words for ranges of one numeric feature, as short as its values allow."""

    def __init__(self, feature: Feature, values: Floats) -> None:
        self.name, self.symbol = spoken(feature), quote(feature.name)
        self.values = values
        self.whole = is_whole(values)
        self.least, self.most = float(values.min()), float(values.max())

    def words(self, span: Range) -> str:
        if self.whole:
            return f"{self.name} {self._whole_words(span)}"
        (low, low_open), (high, high_closed) = _stated(span.low), _stated(span.high)
        # "Above" and "below" read best, and are exact unless a step lies on the threshold itself.
        lower = "at least" if not low_open and (self.values == span.low).any() else "above"
        upper = "at most" if high_closed and (self.values == float(high)).any() else "below"
        if span.low == -math.inf:
            return f"{self.name} {upper} {high}"
        if span.high == math.inf:
            return f"{self.name} {lower} {low}"
        # "Between" takes in both ends, which matters if many steps lie on one that is left out.
        left_out = [float(low)] * low_open + [float(high)] * (not high_closed)
        if np.isin(self.values, left_out).mean() > 0.005:
            return f"{self.name} {lower} {low} and {upper} {high}"
        return f"{self.name} between {low} and {high}"

    def _whole_words(self, span: Range) -> str:
        first, last = self.whole_ends(span)
        if first == last:
            return f"is {first}"
        if span.low == -math.inf:
            return f"at most {last}"
        if span.high == math.inf:
            return f"at least {first}"
        return f"is {first} or {last}" if last == first + 1 else f"from {first} to {last}"

    def whole_ends(self, span: Range) -> tuple[int, int]:
        first = self.least if span.low == -math.inf else math.ceil(span.low)
        last = self.most if span.high == math.inf else math.ceil(span.high) - 1
        return int(first), int(last)

    def as_worded(self, span: Range) -> Range:
        """The words "row is 3" say more than "row at least 3", though the trace has no row 4."""
        if self.whole:
            first, last = self.whole_ends(span)
            if first == last:
                return Range(span.feature, first - 0.5, first + 0.5)
        return span

    def expression(self, span: Range) -> str:
        (low, low_open), (high, high_closed) = _stated(span.low), _stated(span.high)
        upper = f"{self.symbol} {'<=' if high_closed else '<'} {high}"
        if span.low == -math.inf:
            return upper
        if span.high == math.inf:
            return f"{self.symbol} {'>' if low_open else '>='} {low}"
        return f"{low} {'<' if low_open else '<='} {upper}"


def _stated(threshold: float) -> tuple[str, bool]:
    """The threshold as text, and whether it stands for "just above" that number (`x <= 3`)."""
    before = math.nextafter(threshold, -math.inf)
    nudged = math.isfinite(threshold) and len(repr(before)) < len(repr(threshold)) - 2
    number = (before if nudged else threshold) + 0.0
    plain = number == 0 or 1e-7 <= abs(number) < 1e12
    return np.format_float_positional(number, trim="-") if plain else repr(number), nudged


def spoken(feature: Feature) -> str:
    return feature.name.replace("_", " ").strip() or feature.name


def either(texts: Sequence[str]) -> str:
    """Words that all the texts share are said once: "on the left or right slope"."""
    phrases = [text.split() for text in texts]
    room = min(map(len, phrases)) - 1
    start = min(room, _shared(phrases))
    end = min(room - start, _shared([phrase[::-1] for phrase in phrases]))
    middles = [phrase[start : len(phrase) - end] for phrase in phrases]
    if end and max(map(len, middles)) > 1:  # it would be unclear which words the ending belongs to
        end, middles = 0, [phrase[start:] for phrase in phrases]
    first = phrases[0]
    options = " or ".join(" ".join(middle) for middle in middles)
    return " ".join([*first[:start], options, *first[len(first) - end :]])


def _shared(phrases: list[list[str]]) -> int:
    """How many first words the phrases have in common."""
    columns = zip(*phrases, strict=False)
    return len(list(itertools.takewhile(lambda words: len(set(words)) == 1, columns)))


def negate(text: str) -> str:
    if re.search(r",|\b(and|or|but)\b", text):
        return f"not ({text})"
    for pattern, replacement in _NEGATIONS:
        if re.search(pattern, text):
            return re.sub(pattern, replacement, text, count=1)
    # "Not high on the slope" could be read as "low on the slope".
    return f"not {text}" if len(text.split()) <= 3 else f"{EXCEPT} {text}"
