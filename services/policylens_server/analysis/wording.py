"""Conditions on a state, as words for a reader and as expressions for a program."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.amounts import split_unit, with_unit
from policylens_server.analysis.arrays import Floats, Mask, States, is_whole
from policylens_server.analysis.binning import runs
from policylens_server.analysis.concept_features import ConceptFeature
from policylens_server.analysis.expressions import quote
from policylens_server.traces.trace import Feature

EXCEPT = "anything but"
_NEGATIONS = (
    (r"^not? ", ""),
    (r"^an? (?!little|bit|few|lot|long)", "no "),
    (r"^with ", "without "),
    (r"^without ", "with "),
    (r" (is|are) not ", r" \1 "),
    (r"^(\w+(?: \w+)?) not ", r"\1 "),
    (r" (is|are) ", r" \1 not "),
    # "ball rising", but not "slowly rising" or "in training"
    (r"^(?!(?:almost|still|just|very|\w+ly|\w+ing) )(\w{4,}) (?=\w{3,}ing\b)", r"\1 not "),
)
_PREPOSITION = r"(?:to|in|on|at|off|near|above|below|behind|ahead|under|over|straight|dead|out)\b"
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
# A position, a count or a nameless value may happen to be only ever 0 or 1.
_NUMBERS = re.compile(
    r"(^| )(\w|d[xyz]|v[xyz]|row|col|column|count|number|index|id|level|lives|state|obs)$|[\d\]]$",
    re.IGNORECASE,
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

    plain = False  # whether its words are clear without one of the user's predicates beside them

    def __init__(self, feature: Feature, values: Floats) -> None:
        self.name, self.unit = split_unit(spoken(feature))
        self.symbol = quote(feature.name)
        self.values = values
        self.whole = is_whole(values)
        self.least, self.most = float(values.min()), float(values.max())

    def words(self, span: Range) -> str:
        if self.whole and (self.least, self.most) == (0, 1):
            first, last = self.whole_ends(span)
            if first == last and (words := yes_or_no(self.name, str(first))):
                return words
        bounds = self._whole_bounds(span) if self.whole else self._bounds(span)
        return with_unit(f"{self.name} {bounds}", self.unit)

    def _bounds(self, span: Range) -> str:
        (low, low_open), (high, high_closed) = _stated(span.low), _stated(span.high)
        # "Above" and "below" read best, and are exact unless a step lies on the threshold itself.
        lower = "at least" if not low_open and (self.values == span.low).any() else "above"
        upper = "at most" if high_closed and (self.values == float(high)).any() else "below"
        if span.low == -math.inf:
            return f"{upper} {high}"
        if span.high == math.inf:
            return f"{lower} {low}"
        # "Between" takes in both ends, which matters if many steps lie on one that is left out.
        left_out = [float(low)] * low_open + [float(high)] * (not high_closed)
        if np.isin(self.values, left_out).mean() > 0.005:
            return f"{lower} {low} and {upper} {high}"
        return f"between {low} and {high}"

    def _whole_bounds(self, span: Range) -> str:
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
        """The range that the words state: "row is 3" leaves out a row 4 that the trace lacks."""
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


class ConceptScale(Scale):
    """Words for a concept feature: "ball over 4 px above the player"."""

    plain = True

    def __init__(self, feature: Feature, values: Floats, measure: ConceptFeature) -> None:
        super().__init__(feature, values)
        self.measure = measure

    def words(self, span: Range) -> str:
        if self.measure.kind != "count":
            return self.measure.words(self._bound(span.low), self._bound(span.high))
        if span.high <= 1:
            return f"no {self.measure.concept} in view"
        if 0 < span.low <= 1 and span.high == math.inf:
            return f"{self.measure.concept} in view"
        return super().words(span)

    def _bound(self, cut: float) -> float:
        """The number n for which "over n", either way from 0, splits the values as `cut` does."""
        if math.isinf(cut) or cut == 0:
            return cut or -0.0
        stated, just_above = _stated(cut)
        if just_above == (cut > 0):
            return float(stated)
        if cut > 0:
            return float(self.values[self.values < cut].max(initial=0)) + 0.0
        return -abs(float(self.values[self.values >= cut].min(initial=0)))


def _stated(threshold: float) -> tuple[str, bool]:
    """The threshold as text, and whether it stands for "just above" that number (`x <= 3`)."""
    before = math.nextafter(threshold, -math.inf)
    nudged = math.isfinite(threshold) and len(repr(before)) < len(repr(threshold)) - 2
    number = (before if nudged else threshold) + 0.0
    plain = number == 0 or 1e-7 <= abs(number) < 1e12
    return np.format_float_positional(number, trim="-") if plain else repr(number), nudged


def spoken(feature: Feature) -> str:
    return feature.label or feature.name.replace("_", " ").strip() or feature.name


def yes_or_no(name: str, value: str) -> str | None:
    """ "Has key", "not raining" or "right leg: yes", unless the value is only a number."""
    answer = _FLAGS.get(value.lower())
    if answer is None or (value.isdigit() and _NUMBERS.search(name)):
        return None
    verb, _, rest = name.partition(" ")
    denials = {"is": "not", "has": "no", "can": "cannot", "in": "not in", "on": "not on"}
    if rest and verb.lower() in denials:
        if answer:
            return rest if verb.lower() == "is" else name
        return f"{denials[verb.lower()]} {rest}"
    return f"{name}: {'yes' if answer else 'no'}"


def categories_in_words(
    feature: Feature, values: Floats, codes: Sequence[int], inside: bool
) -> str:
    """That the feature is one of these categories or, if not `inside`, none of them.

    The others are named instead if fewer of them occur among its `values`.
    """
    name, rest = spoken(feature), sorted({*np.unique(values).astype(int).tolist()} - {-1, *codes})
    if not inside and 0 < len(rest) <= max(len(codes), 2):
        codes, inside = rest, True
    if len(feature.categories) == 2 and len(codes) == 1:
        both = [yes_or_no(name, category) for category in feature.categories]
        if all(both):
            return str(both[codes[0]])
    texts = []
    for run in runs(feature, codes):
        names = [feature.categories[code] for code in run]
        texts += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    options = " or ".join(texts)
    return f"{name} is {options}" if inside else f"{name} is not {options}"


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


def is_negative(text: str) -> bool:
    return bool(re.search(r"\b(no|not|never|without)\b", text, re.IGNORECASE))


def is_compound(text: str) -> bool:
    return bool(re.search(r",|\b(and|or|but)\b", text))


def negate(text: str, subjects: Collection[str] = ()) -> str:
    """`subjects` are words known to name things, after which "not" can go: "ball not above"."""
    if is_compound(text):
        return f"not ({text})"
    for pattern, replacement in _NEGATIONS:
        if re.search(pattern, text):
            return re.sub(pattern, replacement, text, count=1)
    located = re.match(rf"(.*?(\w+)) ({_PREPOSITION}.*)", text)
    if located and located[2] in subjects:
        return f"{located[1]} not {located[3]}"
    # "Not high on the slope" could be read as "low on the slope".
    return f"not {text}" if len(text.split()) <= 3 else f"{EXCEPT} {text}"
