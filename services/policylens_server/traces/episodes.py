"""Put steps in order, episode after episode, and say how each episode ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces import cells
from policylens_server.traces.columns import Layout
from policylens_server.traces.table import Column, Table
from policylens_server.traces.trace import Ending

ROUND_LENGTH = 50  # steps; the usual time limits are multiples of it


def arrange(table: Table, layout: Layout) -> tuple[NDArray[np.intp], NDArray[np.int8]]:
    """The order in which to take the rows, and an `Ending` for each row in that order."""
    groups = np.zeros(table.steps, np.intp)
    for role in ("env", "episode"):
        if column := layout.one(role):
            ids = _by_first_appearance(cells.identities(table, column))
            groups = _by_first_appearance(groups * table.steps + ids)
    order = np.argsort(groups, kind="stable")

    if counter := layout.one("step"):
        steps = _steps(table, counter)
        by_step = np.lexsort((steps, groups))
        repeats = (np.diff(groups[by_step]) == 0) & (np.diff(steps[by_step]) == 0)
        if not repeats.any():  # if not, the count restarts, and the rows' order shows where
            order = by_step

    def flag(role: str) -> NDArray[np.bool_]:
        column = layout.one(role)
        return cells.flags(table, column)[order] if column else np.zeros(table.steps, np.bool_)

    terminated, truncated, done = flag("terminated"), flag("truncated"), flag("done")
    if "done" in layout.roles and "terminated" not in layout.roles:
        terminated = done & ~truncated
    ends = truncated.copy()
    ends[:-1] |= (np.diff(groups[order]) != 0) | flag("start")[1:]
    ends[-1] = True
    if _stays_on(terminated | done, ends, layout):
        terminated = terminated & ends
    else:
        ends |= terminated | done
    if counter:
        ends[:-1] |= _breaks(table, layout, counter, steps[order], order, ends)

    if "done" in layout.roles and not layout.roles.keys() & {"terminated", "truncated"}:
        terminated = terminated & ~_at_time_limit(ends, layout)

    endings = np.where(ends, Ending.TRUNCATED, Ending.CONTINUES).astype(np.int8)
    endings[terminated] = Ending.TERMINATED  # termination wins where both are flagged
    return order, endings


def note_unmarked_endings(layout: Layout, endings: NDArray[np.int8]) -> None:
    if not layout.roles.keys() & {"terminated", "done"}:
        layout.notes.append(
            "Nothing marks where episodes end, so the steps count as one episode."
            if np.count_nonzero(endings) == 1 and "episode" not in layout.roles
            else "There is no `terminated` column, so every episode counts as truncated."
        )


def _at_time_limit(ends: NDArray[np.bool_], layout: Layout) -> NDArray[np.bool_]:
    """`done` alone also marks a time limit, which shows as a round length that none passes."""
    lasts = np.flatnonzero(ends)
    lengths = np.diff(lasts, prepend=-1)
    longest, at_limit = int(lengths.max()), np.zeros_like(ends)
    if longest % ROUND_LENGTH == 0 and np.count_nonzero(lengths == longest) > 1:
        at_limit[lasts[lengths == longest]] = True
    layout.notes.append(
        f"`done` marks time limits too, so the {at_limit.sum():,} episodes of {longest:,} steps, "
        "which none passes, count as truncated."
        if at_limit.any()
        else "`done` does not tell a time limit from a true end, so every episode that is done "
        "counts as terminated."
    )
    return at_limit


def _stays_on(flags: NDArray[np.bool_], ends: NDArray[np.bool_], layout: Layout) -> bool:
    """Whether the flag of a true end only says "at the goal", while the episode runs on to `ends`.

    A true end would start a new episode number, or the time limit's clock.
    """
    repeats = int((flags[:-1] & flags[1:] & ~ends[:-1]).sum())
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    if 2 * repeats < flags.sum() or not repeats or len(lengths) < 2:
        return False
    if "episode" in layout.roles:
        stays = not (flags[:-1] & ~flags[1:] & ~ends[:-1]).any()
    elif "truncated" in layout.roles:
        stays = len(lengths) > 2 and bool((lengths[:-1] == lengths[0]).all())
    else:
        return False
    stays = stays and not flags.all()
    layout.notes.append(
        "The flag of a true end stays on while episodes run on, so it counts only at their ends."
        if stays
        else f"{repeats:,} episodes have only one step, since the flag of a true end is on in rows "
        "that follow each other. If it only marks being at a goal, name its column in `ignore`."
    )
    return stays


def _steps(table: Table, counter: Column) -> NDArray[np.float64]:
    advice = "; if this column does not count steps, name it in `features` or `ignore`"
    steps = cells.numbers(table, counter, advice)
    if (broken := steps != steps.round()).any():
        problem = f"{steps[broken][0]:g} is not a whole number{advice}"
        raise table.refuse(counter, broken.argmax(), problem)
    return steps


def _breaks(
    table: Table,
    layout: Layout,
    counter: Column,
    steps: NDArray[np.float64],
    order: NDArray[np.intp],
    ends: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Where the step counter shows that the next row does not follow from this one."""
    rises = np.diff(steps)
    within = ~ends[:-1]
    # The first step may come twice running, after an episode of one step.
    if (repeated := within & (rises == 0) & (steps[1:] > steps.min())).any():
        at = repeated.argmax() + 1
        raise table.refuse(
            counter,
            order[at],
            f"step {steps[at]:.0f} comes twice in one episode; remove the repeated row or, if "
            "several environments ran side by side, name their column with the `env` option",
        )
    sizes, counts = np.unique(rises[within & (rises > 0)], return_counts=True)
    stride = sizes[counts.argmax()] if len(sizes) else 1  # a counter may count frames
    if (gaps := within & (rises > stride)).any():
        layout.notes.append(
            f"Steps are missing in {gaps.sum():,} place(s), first after "
            f"{table.place(int(order[gaps.argmax()]))}; the episode counts as truncated there."
        )
    return np.asarray(gaps | (rises <= 0))


def _by_first_appearance(values: NDArray[Any]) -> NDArray[np.intp]:
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]
