"""The ReadSteps call, in the form that `Analyzer.run` takes."""

from policylens.v1.summarizer_pb2 import ReadStepsRequest, ReadStepsResponse
from policylens_server.analysis.episodes import Episodes
from policylens_server.child import ProgressCallback
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Trace

AROUND, MAX_AROUND = 10, 100


def steps_around(
    request: ReadStepsRequest, traces: list[Trace], progress: ProgressCallback
) -> ReadStepsResponse:
    (trace,), row, around = traces, request.row, request.around or AROUND
    if not 0 < around <= MAX_AROUND:
        raise InvalidInputError(f"around must be from 1 to {MAX_AROUND}")
    episodes = Episodes(trace)
    first, last = episodes.bounds(row)
    rows = range(max(first, row - around), min(last, row + around) + 1)
    return ReadStepsResponse(
        steps=map(episodes.step, rows),
        rewards=() if trace.rewards is None else trace.rewards[rows].tolist(),
        first_row=first,
        last_row=last,
        terminated=bool(episodes.terminated[episodes.of_row[row]]),
        parts=trace.action_ranges.names if trace.action_ranges else (),
        earlier_actions=[trace.action_table[a].number for a in trace.actions[first : rows.start]],
    )
