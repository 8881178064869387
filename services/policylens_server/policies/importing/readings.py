"""What a policy's scores mean: as the user says, the graph shows, or the trace's actions tell."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from policylens.v1.models_pb2 import ImportSettings
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles
from policylens_server.policies.importing.agreement import (
    Agreement,
    Taken,
    compare_amounts,
    compare_choice,
    match_names,
)
from policylens_server.policies.importing.bounds import Bounds, find_bounds

MOST_SPLITS = 200  # ways to cut scores into choices that are tried
BETTER = 0.1  # how much closer a match of names must be than the trace's own numbering
SURE = 0.99  # the closeness at which whole numbers are taken for amounts


@dataclass(frozen=True)
class Reading:
    """The scores are amounts, then perhaps as many deviations, and then each choice's."""

    amounts: int = 0
    choices: tuple[int, ...] = ()
    has_deviations: bool = False
    kind: str = "logits"  # of the choices' scores
    bounds: Bounds | None = None
    source: str = ""  # what tells that this is the reading
    # These come from a comparison with the trace.
    agreement: Agreement | None = None
    verdict: str = ""  # the agreement, as a sentence
    error: float = 0  # of the amounts, on average
    names: dict[int, str] = field(default_factory=dict)  # the trace's, for a lone choice

    @property
    def parts(self) -> int:
        return self.amounts + len(self.choices)

    @property
    def first_choice(self) -> int:
        return self.amounts * (1 + self.has_deviations)

    def split(self, scores: Doubles) -> tuple[Doubles, list[Doubles]]:
        """The amounts, within their bounds, and each choice's scores."""
        amounts = scores[:, : self.amounts]
        ends = itertools.accumulate(self.choices, initial=self.first_choice)
        choices = [scores[:, start:stop] for start, stop in itertools.pairwise(ends)]
        return self.bounds.apply(amounts) if self.bounds else amounts, choices

    def __str__(self) -> str:
        words = []
        if self.amounts:
            words.append(f"{self.amounts} amount{'s' * (self.amounts > 1)}")
            words[0] += ", without the deviations that follow" * self.has_deviations
            words[0] += f", {self.bounds}" if self.bounds else ""
        if self.choices:
            count = f"{len(self.choices)} choices" if self.choices[1:] else "a choice"
            sizes = self.choices if len(set(self.choices)) > 1 else self.choices[:1]
            words.append(f"{count} among {', '.join(map(str, sizes))}, by {self.kind}")
        return ", and ".join(words)


def as_declared(settings: ImportSettings, kind: str, size: int) -> Reading:
    """`kind` is one of ImportSettings.outputs."""
    parts = tuple(settings.action_parts)
    rest, has_amounts = size - sum(parts), kind in ("amounts", "gaussian")
    if parts and (min(parts) < 2 or (rest < 1 if has_amounts else rest)):
        room = f"fewer than {size}" if has_amounts else str(size)
        raise InvalidInputError(
            f"expected action parts of two or more choices, {room} in all; found {list(parts)}"
        )
    if kind == "gaussian" and rest % 2:
        raise InvalidInputError(f"expected a deviation for each mean; found {rest} numbers")
    if has_amounts:
        return Reading(rest // (1 + (kind == "gaussian")), parts, kind == "gaussian")
    if size < 2:
        raise InvalidInputError(
            "expected a score for each of two or more actions; found 1: for a continuous action, "
            "import it with outputs `amounts`"
        )
    return Reading(choices=parts or (size,), kind=kind)


def fitting(taken: Taken, size: int) -> Iterator[Reading]:
    """Each reading of so many scores that gives actions of the trace's form."""
    numbers, parts = taken.numbers, taken.numbers.shape[1]
    if size > 1 and (taken.table or is_one_hot(numbers, size)) and len(taken.table) <= size:
        yield Reading(choices=(size,))
    if taken.is_text:
        return
    is_amount = ((numbers != numbers.round()) | (numbers < 0)).any(0)
    leading = int(np.flatnonzero(is_amount).max(initial=-1)) + 1
    for amounts in {leading, parts}:
        least = [max(int(most) + 1, 2) for most in numbers[:, amounts:].max(0)]
        for has_deviations in {False, amounts > 0}:
            rest = size - amounts * (1 + has_deviations)
            for choices in _splits(rest, least) if amounts or parts > 1 else ():
                yield Reading(amounts, choices, has_deviations)


def best(readings: Sequence[Reading], taken: Taken) -> Reading | None:
    """Of those compared, the only one that fits or the closest. None if the trace does not tell."""
    is_whole = (taken.numbers == taken.numbers.round()).all()
    compared = [(reading, reading.agreement) for reading in readings if reading.agreement]
    compared = [
        (reading, agreement)
        for reading, agreement in compared
        if not (is_whole and reading.amounts) or agreement.closeness > SURE
    ]
    if len(compared) == 1:
        return compared[0][0]
    top = max((agreement for _, agreement in compared), default=Agreement(False, 0))
    closest = [reading for reading, agreement in compared if agreement == top]
    return closest[0] if top.holds and len(closest) == 1 else None


def compare(reading: Reading, scores: Doubles, taken: Taken, is_squashed: bool) -> Reading:
    """The reading with its agreement, and with any bounds and names that the trace shows."""
    numbers = taken.numbers
    if reading.parts == 1 and reading.choices and is_one_hot(numbers, reading.choices[0]):
        numbers = numbers.argmax(1)[:, None].astype(np.float64)
    if numbers.shape[1] != reading.parts or (taken.is_text and reading.amounts):
        return reading
    taken_amounts, agreements = numbers[:, : reading.amounts], []
    if reading.amounts:
        shown = find_bounds(scores[:, : reading.amounts], taken_amounts, is_squashed)
        bounded = replace(reading, bounds=reading.bounds or shown)
        amounts = bounded.split(scores)[0]
        agreements += [compare_amounts(amounts, taken_amounts)] * reading.amounts
        reading = bounded if agreements[0].holds else reading
        reading = replace(reading, error=float(np.abs(amounts - taken_amounts).mean()))
    odds = [_odds(choice, reading.kind) for choice in reading.split(scores)[1]]
    agreements += map(compare_choice, odds, numbers[:, reading.amounts :].T)
    if odds and taken.table:
        return _with_names(replace(reading, agreement=agreements[0]), odds[0], taken)
    holds, closeness = zip(*agreements, strict=True)
    return replace(reading, agreement=Agreement(all(holds), float(np.mean(closeness))))


def is_one_hot(numbers: Doubles, size: int) -> bool:
    is_flag = np.isin(numbers, (0, 1)).all()
    return bool(numbers.shape[1] == size > 1 and is_flag and (numbers.sum(1) == 1).all())


def are_probabilities(scores: Doubles) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=1e-2))


def options_for(size: int) -> str:
    """Every reading of so many scores, with the option that asks for it."""
    options = [f"{size} amount{'s' * (size > 1)}: --outputs amounts"]
    if size % 2 == 0:
        options.append(f"{size // 2} mean(s), then as many deviations: --outputs gaussian")
    if size > 1:
        options.append(f"one choice among {size}: --outputs logits, or q-values")
    if size > 2:
        options.append(f"amounts, then choices: --outputs amounts --action-parts {size - 1}")
    if size > 3:
        options.insert(-1, f"several choices: --action-parts {size - 2},2")
    return "".join(f"\n  {option}" for option in options)


def _with_names(reading: Reading, odds: Doubles, taken: Taken) -> Reading:
    """Actions that are words, or are not numbered from 0, are matched with the policy's choices."""
    assert reading.agreement and taken.codes is not None
    count = odds.shape[1]
    if not taken.is_text and np.isin(taken.numbers, range(count)).all():
        return reading
    matched = match_names(odds.argmax(1), taken.codes, count)
    agreement = compare_choice(odds, matched[taken.codes])
    if reading.agreement.holds and agreement.closeness < reading.agreement.closeness + BETTER:
        return replace(reading, names={action.number: action.name for action in taken.table})
    names = {int(matched[code]): taken.table[code].name for code in np.unique(taken.codes)}
    return replace(reading, agreement=agreement, names=names)


def _splits(total: int, least: list[int]) -> Iterator[tuple[int, ...]]:
    """Sizes that add up to `total`, each no smaller than its `least`."""
    spare = total - sum(least)
    if spare < 0 or (spare and not least):
        return
    ways = itertools.combinations_with_replacement(range(len(least)), spare)
    sizes = {
        tuple(size + extra.count(part) for part, size in enumerate(least))
        for extra in itertools.islice(ways, MOST_SPLITS)
    }
    if least and total % len(least) == 0 and total // len(least) >= max(least):
        sizes.add((total // len(least),) * len(least))
    yield from sorted(sizes)


def _odds(scores: Doubles, kind: str) -> Doubles:
    if kind == "q-values":
        return np.asarray(np.eye(scores.shape[1])[scores.argmax(1)])
    if are_probabilities(scores):
        return scores
    return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True)))
