"""Rows that only reset an environment, as Gymnasium's vector environments give them by default.

Such a row follows an episode's last step, and holds its last observation. Its action is ignored
and its reward is 0. So the state jumps one row after the end, where otherwise it jumps at the end.
"""

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces import cells
from policylens_server.traces.columns import Layout
from policylens_server.traces.table import Table

SAMPLE = 2_000  # steps from which the state's motion is learnt, and ends that are looked at
MIN_ENDS = 3  # from which a pattern is no chance
MAX_FEATURES = 32  # of those, which is plenty to see a jump
JUMP = 4  # times the error with which any other next state is foretold
AGREEMENT = 0.8  # of the ends; a new episode may by chance start near the last one's end

Rows = NDArray[np.intp]


def without_resets(table: Table, layout: Layout) -> Table:
    ended = np.zeros(table.steps, np.bool_)
    for role in ("terminated", "truncated", "done"):
        if column := layout.one(role):
            ended |= cells.flags(table, column)
    if not ended.any():
        return table
    following = _following(table, layout)
    ends = np.flatnonzero(ended & (following >= 0))
    resets = following[ends]
    if not len(resets) or ended[resets].any():
        return table
    reward = layout.one("reward")
    rewards = cells.comparable(reward, np.arange(table.steps)) if reward else np.zeros(table.steps)
    if rewards[resets].any():
        return table
    # A log that pays on arrival has no reward in its first row either.
    alone_unpaid = np.count_nonzero(rewards == 0) == len(resets) >= MIN_ENDS
    ends = ends[following[resets] >= 0][:SAMPLE]
    plain = np.setdiff1d(np.flatnonzero(~ended & (following >= 0))[:SAMPLE], resets)
    if not (
        alone_unpaid
        or _starts_late(layout, following, following[ends])
        or _jumps_late(layout, following, plain, ends)
    ):
        return table
    note = f"Left out {len(resets):,} row(s) that only reset an environment after an episode's end."
    return table.take(np.delete(np.arange(table.steps), resets), note)


def _following(table: Table, layout: Layout) -> Rows:
    """For each row, the next one of the same environment, or −1."""
    column = layout.one("env")
    envs = cells.identities(table, column) if column else np.zeros(table.steps, np.int8)
    order = np.argsort(envs, kind="stable")
    following = np.full(table.steps, -1)
    following[order[:-1]] = np.where(envs[order[1:]] == envs[order[:-1]], order[1:], -1)
    return following


def _starts_late(layout: Layout, following: Rows, resets: Rows) -> bool:
    """Whether the file's first state always comes back after these rows, and not in them."""
    rows = np.array([resets, following[resets], np.zeros_like(resets)])
    states = np.array([cells.comparable(column, rows) for column in layout.features])
    at_reset, after, _ = (states == states[:, -1:]).all(axis=0)
    return len(resets) >= MIN_ENDS and bool(after.all() and not at_reset.all())


def _jumps_late(layout: Layout, following: Rows, plain: Rows, ends: Rows) -> bool:
    """A jump is a next state that a linear fit to the `plain` steps does not foretell."""
    features = [c for c in layout.features if isinstance(c.cells, np.ndarray)][:MAX_FEATURES]
    causes = features + layout.roles.get("action", [])[:MAX_FEATURES]
    rows, fitted = np.concatenate([plain, ends, following[ends]]), len(plain)
    if not (features and len(ends)) or fitted < 2 * len(causes):
        return False
    now = np.column_stack([np.ones(len(rows)), *(cells.comparable(c, rows) for c in causes)])
    later = np.column_stack([cells.comparable(c, following[rows]) for c in features])
    if not (np.isfinite(now).all() and np.isfinite(later).all()):
        return False
    errors = np.abs(later - now @ np.linalg.lstsq(now[:fitted], later[:fitted])[0])
    scales = errors[:fitted].mean(axis=0) + 1e-3 * later.std(axis=0, dtype=np.float64) + 1e-12
    usual, at_end, at_reset = np.split((errors / scales).sum(axis=1), [fitted, -len(ends)])
    is_large = np.median(at_reset) > JUMP * max(np.median(usual), np.median(at_end))
    return bool(is_large and np.mean(at_reset > at_end) >= AGREEMENT)
