"""How well each of two agents does, with one definition of failure for both."""

import warnings
from dataclasses import replace

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import FailedSteps, find_failures, lives_column
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Trace


def results_of(first: Trace, second: Trace, failed: str, same_seeds: bool) -> pb.Comparison:
    """Only the results. The traces have the same features; `failed` is the user's definition."""
    both = _joined(first, second)
    failures, episodes = find_failures(both, failed), Episodes(both)
    within = isinstance(failures, FailedSteps)
    if isinstance(failures, FailedSteps):
        counts = episodes.totals(failures.failed)
        judged = np.ones(len(counts), bool)
    else:
        counts, judged = failures.failed.astype(np.float64), failures.judged
    known = bool(failed or both.rewards is not None or counts.any())
    comparison = pb.Comparison(
        failure_definition=failures.definition if known else "", failures_within_episodes=within
    )
    of_first = episodes.first_rows < len(first.actions)
    returns = []
    for trace, own, results in (
        (first, of_first, comparison.first_results),
        (second, ~of_first, comparison.second_results),
    ):
        # Episodes that were played for the comparison all count, or they could not be paired.
        whole = own & judged if (own & judged).any() and not same_seeds else own
        results.episode_count = int(whole.sum())
        results.mean_length = episodes.lengths[whole].mean()
        if trace.rewards is not None:
            returns.append(Episodes(trace).totals(trace.rewards)[whole[own]])
            results.mean_return = returns[-1].mean()
        if known and (same_seeds or judged[whole].all()):
            results.failure_rate = (counts[whole] > 0).mean()
            results.failure_count = int(counts[whole].sum())
    if len(returns) == 2 and min(map(len, returns)) > 1:
        comparison.return_change.CopyFrom(_change(returns[0], returns[1], same_seeds))
    return comparison


def _change(first: Floats, second: Floats, paired: bool) -> pb.ReturnChange:
    """With the interval of Student's t: for pairs, or else Welch's."""
    from scipy import stats  # slow to load

    if paired and len(first) != len(second):
        raise InvalidInputError(
            f"the agents played {len(first):,} and {len(second):,} episodes, so not the same seeds"
        )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of equal returns
        if paired:
            test = stats.ttest_rel(second, first)
        else:
            test = stats.ttest_ind(second, first, equal_var=False)
        mean = second.mean() - first.mean()
        low, high = np.nan_to_num(test.confidence_interval(), nan=mean)
    return pb.ReturnChange(mean=mean, low=low, high=high)


def _joined(first: Trace, second: Trace) -> Trace:
    """One after the other, with only what a definition of failure reads."""
    lives = [] if (column := lives_column(first.features)) is None else [column]
    endings = np.concatenate([first.endings, second.endings])
    rewards = None
    if first.rewards is not None and second.rewards is not None:
        rewards = np.concatenate([first.rewards, second.rewards])
    return replace(
        first,
        features=tuple(first.features[index] for index in lives),
        states=np.vstack([first.states[:, lives], second.states[:, lives]]),
        actions=np.concatenate([first.actions, second.actions]),
        endings=endings,
        rewards=rewards,
    )
