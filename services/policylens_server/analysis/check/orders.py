"""Searches for the order of a whole group, such as a robot's joints."""

import itertools
from collections.abc import Iterator

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows
from policylens_server.analysis.check.groups import Groups
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.repairs import Columns, Repair, reorder
from policylens_server.analysis.check.screening import Screen

LARGEST_SEARCHED = 32  # a larger group gets only the orders that the search would start from
STARTS, SWEEPS = 2, 6


def orders(screen: Screen, groups: Groups) -> Iterator[Repair]:
    """The best order of each group alone, and of the terms and the action together."""
    log, known = screen.log, {*screen.linear.columns}
    actions = tuple(log.actions)
    sensors = tuple(column for column in log.sensors if column in known)
    terms = tuple(term for term in groups.terms if known.intersection(term))
    alone = [g for g in groups.together if len(g) > 3 and g[-1] < log.features and {*g} <= known]
    alone = [group for group in alone if len(group) <= max(len(actions), 16)]
    families: list[tuple[Columns, ...]]
    families = [(group,) for group in [sensors, actions, *terms, *alone] if len(group) > 2]
    # The last action is often kept apart from the joints' readings, and in an order of its own.
    echoing = {feature for feature, _ in screen.linear.good.echoes}
    for joints in terms, tuple(term for term in terms if not echoing.issuperset(term)):
        families += [joints, (*joints, actions)] if joints else []
    for family in dict.fromkeys(families):
        repairs = (_evident(repair, known) for repair in _best_orders(screen, family))
        yield from (repair for repair in repairs if repair.columns)


def _evident(repair: Repair, known: set[int]) -> Repair:
    """Without the cycles among columns that no equation reads, for which nothing speaks."""
    sources, kept = dict(zip(repair.columns, repair.sources, strict=True)), dict[int, int]()
    for column in known.intersection(sources):
        while column not in kept:
            kept[column] = sources[column]
            column = sources[column]
    return reorder(list(kept), list(kept.values()))


def _best_orders(screen: Screen, family: tuple[Columns, ...]) -> Iterator[Repair]:
    """A quadratic assignment problem: it climbs by exchanges from the likeliest starts."""
    table, size = np.array(family), len(family[0])
    gains = {tuple(range(size)): 0.0}

    def repair(order: Rows) -> Repair:
        return reorder(table.ravel().tolist(), table[:, order].ravel().tolist())

    def gain(order: Rows) -> float:
        if (key := tuple(order.tolist())) not in gains:
            gains[key] = screen.gain(repair(order))
        return gains[key]

    starts = [_by_looks(screen, table), *_usual_orders(size)]
    starts = sorted({tuple(order.tolist()): order for order in starts}.values(), key=gain)[::-1]
    for rank, order in enumerate(starts[:STARTS]):
        if rank and gain(order) < 0:
            break
        for _ in range(SWEEPS if size <= LARGEST_SEARCHED else 0):
            before = order
            for exchange in _exchanges(size):
                order = max(order, order[exchange], key=gain)
            if order is before:
                break
        yield repair(order)


def _usual_orders(size: int) -> Iterator[Rows]:
    """As it is, backwards, moved along by one, and by kind where it was by limb."""
    order = np.arange(size)
    yield from (order, order[::-1], np.roll(order, 1), np.roll(order, -1))
    yield from (order.reshape(limbs, -1).T.ravel() for limbs in _divisors(size))


def _exchanges(size: int) -> Iterator[Rows]:
    """Of two limbs, of two kinds of joint on every limb, and of two members."""
    for limbs in [*_divisors(size), size]:
        grid = np.arange(size).reshape(limbs, -1)
        for axis, count in enumerate(grid.shape):
            for pair in (
                itertools.combinations(range(count), 2) if count <= 6 or limbs == size else ()
            ):
                lines = np.arange(count)
                lines[list(pair)] = pair[::-1]
                yield grid.take(lines, axis).ravel()


def _divisors(size: int) -> list[int]:
    return [number for number in range(2, size) if size % number == 0]


def _by_looks(screen: Screen, table: Rows) -> Rows:
    """Pairs each member with the one whose mean, spread and speed are most like its own."""
    from scipy.optimize import linear_sum_assignment  # slow to load

    def looks(log: Log) -> Floats:
        now, change = log.steps(log.rows[:4000])
        spreads = now.std(1) + 1e-9
        speeds = np.abs(change).mean(1) / spreads + 1e-3
        return np.stack([np.arcsinh(now.mean(1) / spreads), np.log(spreads), np.log(speeds)])

    wanted, seen = (looks(log)[:, table] for log in (screen.linear.good, screen.log))
    distances = np.abs(wanted[..., :, None] - seen[..., None, :]).sum((0, 1))
    return linear_sum_assignment(distances)[1]
