"""What counts as a failure: by the user's definition, or by the first of ours that fits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask
from policylens_server.analysis.binning import LIVES, roundest
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.expressions import Condition, parse
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Ending, Feature, Trace

OF_EPISODE = ("return", "length", "terminated", "truncated")
OF_STEP = ("reward", "lost_life")
FEW_EPISODES = 20
WORST_SHARE = 0.2
FAR_BELOW = 3  # standard deviations
FEWEST_OUTLIERS = 4


@dataclass(frozen=True)
class FailedEpisodes:
    failed: Mask  # [episodes]
    judged: Mask  # [episodes]; false of one that the end of the recording cut off
    definition: str  # a sentence for the user


@dataclass(frozen=True)
class FailedSteps:
    """Failures within episodes, such as lost lives."""

    failed: Mask  # [steps]
    definition: str


@dataclass(frozen=True)
class Expected:
    """What each episode should earn."""

    returns: Floats  # [episodes]
    name: str  # it follows "less than"
    note: str  # where they come from, for the user
    levers: tuple[int, ...] = ()  # the features that set the reward, and that the agent influences


def find_failures(
    trace: Trace, source: str = "", expected: Expected | None = None
) -> FailedEpisodes | FailedSteps:
    """`source` is a predicate over OF_EPISODE, or over OF_STEP."""
    episodes, rewards = Episodes(trace), _rewards(trace)
    if source:
        return _as_defined(episodes, source)
    lost_lives = _lost_lives(trace)
    if lost_lives.any():
        return FailedSteps(lost_lives, "A failure is a lost life.")
    if expected:
        return _short_of(episodes, expected)
    # A penalty is a negative reward that is not just the cost of a step.
    penalties = rewards < min(0, 3 * np.quantile(rewards, 0.25))
    counts = episodes.totals(penalties)
    sparse = np.mean(rewards == np.median(rewards)) > 0.5
    bad = _failed_episodes(episodes)
    # Whole episodes are compared if there are enough, and good ones seldom meet a penalty or bad
    # ones lose far more than their penalties.
    common = np.mean((counts > 0) & ~bad.failed) > 0.2
    lost, penalised = (
        _gap_to_good(episodes.totals(r), bad) for r in (rewards, rewards * penalties)
    )
    unclear = len(counts) < FEW_EPISODES or (common and 3 * penalised >= lost)
    if sparse and counts.max() > 1 and unclear:
        bound = roundest(rewards[penalties].max(), rewards[~penalties].min())[0]
        return FailedSteps(penalties, f"A failure is a reward below {bound:g}.")
    return bad


def _gap_to_good(totals: Floats, bad: FailedEpisodes) -> float:
    good = bad.judged & ~bad.failed
    return totals[good].mean() - totals[bad.failed].mean() if good.any() and bad.failed.any() else 0


def _failed_episodes(episodes: Episodes) -> FailedEpisodes:
    """The bad episodes, picked by their endings and returns."""
    returns, judged = episodes.totals(_rewards(episodes.trace)), _judged(episodes)
    failed = np.zeros(len(returns), bool)
    failed[judged], definition = _bad(returns[judged], episodes.terminated[judged])
    return FailedEpisodes(failed, judged, definition)


def _short_of(episodes: Episodes, expected: Expected) -> FailedEpisodes:
    """The episodes that fall far shorter than the rest or, if hardly any do, the worst."""
    returns, judged = episodes.totals(_rewards(episodes.trace)), _judged(episodes)
    surplus = returns - expected.returns
    among = surplus[judged]
    if np.ptp(among) <= 1e-6 * np.abs(returns).max():
        definition = f"No episode falls shorter than another of {expected.name}, so none failed."
        return FailedEpisodes(np.zeros_like(judged), judged, definition)
    low = low_outliers(among)
    if low.sum() >= FEWEST_OUTLIERS:
        bound, opening = roundest(among[low].max(), among[~low].min())[0], "An episode failed if it"
    else:
        bound, opening = _worst_bound(among), "The worst episodes count as failed: those that"
    if bound > 0:
        shortfall = f"beat {expected.name} by less than {bound:g}"
    else:
        shortfall = f"earned {f'over {-bound:g} ' * bool(bound)}less than {expected.name}"
    return FailedEpisodes(judged & (surplus < bound), judged, f"{opening} {shortfall}.")


def low_outliers(values: Floats) -> Mask:
    """Those far below the median, by a standard deviation that they themselves do not widen."""
    middle = np.median(values)
    deviation = 1.4826 * np.median(np.abs(values - middle))
    return values < middle - FAR_BELOW * deviation - 1e-3 * np.ptp(values)


def _judged(episodes: Episodes) -> Mask:
    """An episode truncated before the time limit was cut off by the recording, unless many are."""
    truncated = ~episodes.terminated
    cut_off = truncated & (episodes.lengths < episodes.lengths.max())
    if cut_off.sum() > max(1, 0.25 * len(cut_off)) or cut_off[:-1].sum() > 0.5 * truncated.sum():
        cut_off[:-1] = False
    return ~cut_off


def parse_failed(source: str, features: Sequence[Feature], has_rewards: bool) -> Condition:
    """Refuses a definition that a trace with these features cannot answer."""
    names = (*OF_EPISODE, *OF_STEP)
    quoted = re.sub(r"(?<![\w`])return(?![\w`])", "`return`", source)  # a Python keyword
    try:
        condition = parse(quoted, [Feature(name) for name in names])
        used = {names[index] for index in condition.features}
        if used & {*OF_EPISODE} and used & {*OF_STEP}:
            raise InvalidInputError("it speaks both of episodes and of steps; keep to one")
        if used & {"return", "reward"} and not has_rewards:
            raise InvalidInputError("the trace has no rewards")
        if "lost_life" in used and lives_column(features) is None:
            raise InvalidInputError(f"the trace has no column called {LIVES!r}")
    except InvalidInputError as error:
        cause = str(error).replace("the trace has 'return'", "it may use 'return'")
        raise InvalidInputError(f"the definition of failure: {cause}") from None
    return condition


def lives_column(features: Sequence[Feature]) -> int | None:
    found = (i for i, f in enumerate(features) if f.name.lower() == LIVES and not f.categories)
    return next(found, None)


def _as_defined(episodes: Episodes, source: str) -> FailedEpisodes | FailedSteps:
    trace, rewards = episodes.trace, _rewards(episodes.trace)
    condition = parse_failed(source, trace.features, trace.rewards is not None)
    if min(condition.features, default=0) >= len(OF_EPISODE):
        unused = np.zeros((len(rewards), len(OF_EPISODE)))
        steps = np.column_stack([unused, rewards, _lost_lives(trace)])
        return FailedSteps(np.array(condition(steps)), f"A failure is a step where {source}.")
    returns, terminated = episodes.totals(rewards), episodes.terminated
    failed = condition(np.column_stack([returns, episodes.lengths, terminated, ~terminated]))
    return FailedEpisodes(np.array(failed), np.ones_like(failed), f"An episode failed if {source}.")


def _rewards(trace: Trace) -> Floats:
    return np.zeros(len(trace.actions)) if trace.rewards is None else trace.rewards


def _lost_lives(trace: Trace) -> Mask:
    """The steps after which the agent has fewer lives. A game that ends takes the last one."""
    if (column := lives_column(trace.features)) is None:
        return np.zeros(len(trace.actions), bool)
    lives = trace.states[:, column]
    lost: Mask = (np.diff(lives, append=lives[-1]) < 0) & (trace.endings == Ending.CONTINUES)
    if lost.any():
        lost |= (trace.endings == Ending.TERMINATED) & (lives <= 1)
    return lost


def _bad(returns: Floats, terminated: Mask) -> tuple[Mask, str]:
    """Those that end in the way that pays less, and those whose return is far below the rest."""
    failed, reasons = np.zeros(len(returns), bool), []
    if terminated.any() and not terminated.all():
        for ending, words in ((terminated, "terminated"), (~terminated, "was truncated")):
            if np.ptp(returns) == 0 and ending.mean() <= 0.5:
                return ending, f"An episode failed if it {words}, which is the rarer ending."
            worse = np.quantile(returns[ending], 0.9) <= np.quantile(returns[~ending], 0.1)
            if worse and returns[ending].mean() < returns[~ending].mean():
                failed, reasons = ending, [f"it {words}, since such episodes earn less"]
    if (bound := _gap(returns[~failed])) is not None:
        low, high = ~failed & (returns < bound), ~failed & (returns >= bound)
        # If one ending counts as failure, a low return counts only if it is about as bad.
        if not reasons or 2 * returns[low].mean() < returns[failed].mean() + returns[high].mean():
            failed = failed | low
            reasons.append(f"its return is below {bound:g}, which sets it apart from the rest")
    if reasons:
        return failed, f"An episode failed if {', or if '.join(reasons)}."
    if np.ptp(returns) == 0:
        return failed, "The episodes all end alike and earn the same, so none counts as failed."
    bound = _worst_bound(returns)
    return (
        returns < bound,
        f"The worst episodes count as failed: those with a return below {bound:g}.",
    )


def _worst_bound(values: Floats) -> float:
    """A round number that the worst of the values are below."""
    levels = np.unique(values)
    above = np.clip(np.searchsorted(levels, np.quantile(values, WORST_SHARE)), 1, len(levels) - 1)
    return roundest(levels[above - 1], levels[above])[0]


def _gap(returns: Floats) -> float | None:
    """A return in a gap that sets a low group apart, by far more than the rest's spread."""
    ordered = np.sort(returns)
    below = np.flatnonzero(np.diff(ordered)) + 1  # for each possible split, how many are below it
    if not len(below):
        return None
    above, centred = len(ordered) - below, ordered - ordered[-1]
    lows = np.cumsum(centred)[below - 1] / below
    highs = np.cumsum(centred[::-1])[above - 1] / above
    spreads = np.sqrt(np.maximum(np.cumsum(centred[::-1] ** 2)[above - 1] / above - highs**2, 0))
    apart = (highs - lows > 5 * spreads) & (highs - centred[below - 1] > 3 * spreads) & (above > 2)
    # Accept Otsu's split, or a split at a wide gap that has most episodes above it.
    otsu = below == below[np.argmax(below * above * (highs - lows) ** 2)]
    wide = (above > 0.6 * len(ordered)) & (ordered[below] - ordered[below - 1] > spreads)
    splits = below[apart & (otsu | wide)]
    return roundest(ordered[splits[-1] - 1], ordered[splits[-1]])[0] if len(splits) else None
