"""What each episode should earn: by the user's baseline, or from what the agent cannot influence.

Where the world sets most of a return, as a day's prices do, the worst episodes are only the
dearest ones. A flaw shows in what an episode earns beside what it should.
"""

from itertools import combinations, product

import numpy as np

from policylens_server.analysis.amounts import amounts_of
from policylens_server.analysis.arrays import Floats, Rows, means, subsample
from policylens_server.analysis.diagnosis.sparse_fit import SparseFit, Term, products, standardized
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import FEW_EPISODES, Expected, low_outliers
from policylens_server.analysis.wording import spoken
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Ending, Trace

STEPS = 2000  # that each fit looks at
FEWEST_STEPS = 200
MOST_FEATURES, MOST_ACTIONS = 128, 32
# The least that a term must explain: of the variance of the reward, of an action, and of a change.
REWARD_TERM, ACTION_TERM, CHANGE_TERM = 0.003, 0.1, 0.001
# An input drives a feature if it explains most of what the others leave of its changes, or else
# some of that and some of the whole.
MOST_OF_REST, SOME_OF_REST, SOME_OF_WHOLE = 0.8, 0.1, 0.02
MOSTLY = 0.5  # of the variance of the returns
EPISODES_PER_TERM = 4
FEW_FEATURES = 4
TRIMMED, TRIMMED_FITS, REFITS = 0.3, 8, 3


def from_baseline(episodes: Episodes, column: int) -> Expected:
    """The column holds a reward for each step, or repeats one return through its episode."""
    trace = episodes.trace
    assert trace.rewards is not None
    values, name = trace.states[:, column], trace.features[column].name
    returns, readings = episodes.totals(trace.rewards), [episodes.totals(values)]
    if (values == values[episodes.first_rows][episodes.of_row]).all():
        readings.append(values[episodes.first_rows])
    baseline = min(readings, key=lambda reading: np.abs(returns - reading).mean())
    if np.var(returns + baseline) < np.var(returns - baseline) / 4:
        raise InvalidInputError(
            f"the baseline {name!r} falls as the rewards rise, so it looks like a cost; "
            "give it the sign of a reward"
        )
    return Expected(baseline, "its baseline", f"Each episode is set against its baseline, {name}.")


def from_world(episodes: Episodes) -> Expected | None:
    """None unless features that the agent cannot influence explain most of the returns."""
    trace, lengths = episodes.trace, episodes.lengths
    if trace.rewards is None or len(lengths) < FEW_EPISODES or len(trace.features) > MOST_FEATURES:
        return None
    if np.ptp(lengths[:-1]) > 0.1 * lengths.max() or 0 < episodes.terminated[:-1].mean() < 1:
        return None  # the agent may decide how it ends, and so how much of the world it meets
    ages = np.arange(len(trace.actions)) - episodes.first_rows[episodes.of_row]
    rows = subsample(np.flatnonzero((ages > 0) & (trace.endings == Ending.CONTINUES)), STEPS)
    if len(rows) < FEWEST_STEPS:
        return None
    inputs = standardized(np.column_stack([trace.states[rows], _actions(episodes, rows)]))
    terms = SparseFit(inputs).terms(trace.rewards[rows], REWARD_TERM)
    influence = _Influence(episodes, ages, rows, inputs)
    width = len(trace.features)
    levers = [column for column in _columns(terms) if column < width and influence.reaches(column)]
    terms += _as_called_for(terms, inputs, width)
    world = [column for column in _columns(terms) if not influence.reaches(column)]
    first_rows = episodes.first_rows
    design = np.column_stack([lengths, np.add.reduceat(_values(trace, terms, world), first_rows)])
    causes = [spoken(trace.features[column]) for column in world]
    if (returns := _fit(episodes, design)) is None and levers:
        # Only now, since how an episode starts may also be what sets off a flaw.
        design = np.hstack([design, _values(trace, terms, levers)[first_rows]])
        causes.append("how the episode starts")
        returns = _fit(episodes, design)
    if returns is None or not causes:
        return None
    note = (
        f"Returns mostly follow what the agent does not seem to influence ({', '.join(causes)}), "
        "so each episode is set against the return that is expected from that."
    )
    return Expected(returns, "expected", note, tuple(levers))


def _columns(terms: list[Term]) -> list[int]:
    return sorted({column for term in terms for column in term})


def _as_called_for(terms: list[Term], inputs: Floats, width: int) -> list[Term]:
    """The terms again, with the features that an action broadly follows in the action's place.

    A pump pays price × flow, and its flow follows the demand. So price × demand is the world's.
    """
    fit = SparseFit(inputs[:, :width])
    followed = {
        column: _columns(fit.terms(inputs[:, column], ACTION_TERM)) if column >= width else [column]
        for column in _columns(terms)
    }
    return [term for each in terms for term in product(*(followed[column] for column in each))]


def _values(trace: Trace, terms: list[Term], columns: list[int]) -> Floats:
    """[rows, n]: these features, and what each of the reward's terms has of them.

    Of "price × action" that is the price, which sets how much there is to gain.
    """
    kept = {tuple(sorted(columns.index(c) for c in term if c in columns)) for term in terms}
    kept |= {(position,) for position in range(len(columns))}
    if len(columns) <= FEW_FEATURES:  # a product that is small at each step may still add up
        kept |= set(combinations(range(len(columns)), 2))
    return products(standardized(trace.states[:, columns]), sorted(kept - {()}))[:, 1:]


def _fit(episodes: Episodes, design: Floats) -> Floats | None:
    """The returns as a sum of the columns, unless that leaves most of them unexplained."""
    assert episodes.trace.rewards is not None
    returns = episodes.totals(episodes.trace.rewards)
    design = products(standardized(design), [(column,) for column in range(design.shape[1])])
    if len(returns) < EPISODES_PER_TERM * design.shape[1]:
        return None
    usual = np.ones(len(returns), bool)
    # Episodes that fall short must not set what is expected. They would pull a first fit towards
    # them and hide, so the worst are left out until it has let go.
    for refit in range(TRIMMED_FITS + REFITS):
        expected = design @ np.linalg.lstsq(design[usual], returns[usual])[0]
        surplus = returns - expected
        trimming = refit < TRIMMED_FITS
        usual = surplus >= np.quantile(surplus, TRIMMED) if trimming else ~low_outliers(surplus)
    left, whole = np.var((returns - expected)[usual]), np.var(returns[usual])
    return expected if left < (1 - MOSTLY) * whole else None


def _actions(episodes: Episodes, rows: Rows) -> Floats:
    """Each amount and its size, or a column for each of the commonest choices."""
    amounts, choices = amounts_of(episodes.trace)[rows], episodes.trace.actions[rows]
    if amounts.size:
        return np.hstack([amounts, np.abs(amounts)])
    return (choices[:, None] == np.argsort(-np.bincount(choices))[:MOST_ACTIONS]).astype(float)


class _Influence:
    """Which inputs the action drives, directly or through others. Those after the features are
    the action's own."""

    def __init__(self, episodes: Episodes, ages: Rows, rows: Rows, inputs: Floats) -> None:
        self.trace, self.ages, self.rows, self.inputs = episodes.trace, ages, rows, inputs
        self.drivers: dict[int, set[int]] = {}

    def reaches(self, column: int) -> bool:
        seen, waiting = set[int](), {column}
        while waiting:
            if max(waiting) >= len(self.trace.features):
                return True
            seen.add(feature := waiting.pop())
            if feature not in self.drivers:
                self.drivers[feature] = self._drivers(feature)
            waiting |= self.drivers[feature] - seen
        return False

    def _drivers(self, feature: int) -> set[int]:
        """The inputs that tell how the feature changes next.

        The agent's state follows the time of day, so it would seem to drive whatever else does.
        The feature's usual change at this step of an episode, and its last one, take that role.
        """
        rows, going = self.rows, self.trace.endings == Ending.CONTINUES
        changes = np.diff(self.trace.states[:, feature], append=0)
        changes = changes.clip(
            *np.quantile(changes[rows], [0.01, 0.99])
        )  # a few jolts hide the rest
        usual = means(self.ages[going], changes[going])[self.ages[rows]]
        own = standardized(np.column_stack([usual, changes[rows - 1]]))
        fit, target = SparseFit(np.hstack([self.inputs, own])), changes[rows]
        terms = fit.terms(target, CHANGE_TERM)
        used = [column for column in _columns(terms) if column < self.inputs.shape[1]]
        misfit, drivers = fit.misfit(terms, target), set()
        for column in used:
            rest = fit.misfit([term for term in terms if column not in term], target)
            some = max(SOME_OF_REST * rest, SOME_OF_WHOLE * target.var())
            if rest - misfit > min(MOST_OF_REST * rest, some):
                drivers.add(column)
        return drivers
