"""How far apart two agents' amounts must be to count as different."""

import numpy as np

from policylens.v1.summary_pb2 import PartGap
from policylens_server.analysis.amounts import split_unit, with_unit
from policylens_server.analysis.arrays import Floats
from policylens_server.traces.trace import Trace

TOLERANCE = 0.1  # of a part's standard deviation over both agents' steps


def part_gaps(gaps: Floats, spreads: Floats) -> list[PartGap]:
    """Those above 0, widest first against their parts' spreads."""
    order = np.argsort(-gaps / spreads, kind="stable").tolist()
    return [PartGap(part=part, gap=gaps[part]) for part in order if gaps[part] > 0]


def tolerance_note(trace: Trace, spreads: Floats) -> str:
    assert trace.action_ranges
    note = f"Amounts count as alike within {TOLERANCE:.0%} of their standard deviation"
    if len(spreads) > 1 or not np.isfinite(spreads[0]):
        return f"{note}."
    gap = float(f"{TOLERANCE * spreads[0]:.2g}")
    return f"{note}, which is {with_unit(f'{gap:g}', split_unit(trace.action_ranges.names[0])[1])}."
