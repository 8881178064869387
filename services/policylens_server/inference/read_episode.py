"""The ReadEpisode call: from a row of a trace, the steps that a policy can be taken through."""

from pathlib import Path

import numpy as np

from policylens.v1.inference_pb2 import ReadEpisodeRequest, ReadEpisodeResponse
from policylens_server.analysis.caps.locate import check_summary, locate
from policylens_server.analysis.episodes import Episodes
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import reads_frames
from policylens_server.policies.trace_states import states_at
from policylens_server.rpc.host import Host
from policylens_server.rpc.trace_input import read_trace_input

AROUND = 1000  # steps on each side of the row
MAX_VALUES = 10_000_000  # steps × features


def read_episode(host: Host, request: ReadEpisodeRequest, upload: Path) -> ReadEpisodeResponse:
    model, row = host.models.get(request.model), request.row
    if reads_frames(model):
        raise InvalidInputError(f"{model.name} reads frames, which a trace does not hold")
    trace = read_trace_input(host.store, request.trace, upload, len(model.imported.features))
    if not 0 <= row < len(trace.states):
        raise InvalidInputError(
            f"the trace has rows 0 to {len(trace.states) - 1:,}, and no {row:,}"
        )
    episodes = Episodes(trace)
    first, last = (
        int(rows[episodes.of_row[row]]) for rows in (episodes.first_rows, episodes.last_rows)
    )
    if not model.imported.recurrent:
        first = max(first, row - AROUND)
    rows = np.arange(first, min(last, row + AROUND) + 1)
    if len(rows) * len(model.imported.features) > MAX_VALUES:
        raise LimitError(f"the episode up to that row has over {MAX_VALUES:,} values, the limit")

    reply = ReadEpisodeResponse(first_row=first)
    one_choice = not ActionSpace(model).is_array
    for index, values in zip(rows, states_at(model, trace, rows).values, strict=True):
        step = reply.steps.add(reward=0 if trace.rewards is None else trace.rewards[index])
        step.frame.features.values.extend(values.tolist())
        if not (one_choice and trace.action_table):
            continue
        action = trace.action_table[trace.actions[index]]
        # An action that the trace only names has a number of the reader's choosing.
        if action.name in model.actions:
            step.recorded_action = list(model.actions).index(action.name)
        elif action.name == str(action.number) and action.number in range(len(model.actions)):
            step.recorded_action = action.number
    if request.HasField("summary"):
        check_summary(request.summary)
        if [one.name for one in request.summary.features] != [one.name for one in trace.features]:
            raise InvalidInputError("the summary is not of this trace: their features differ")
        for step, node in zip(
            reply.steps, locate(request.summary, trace.states[rows])[0], strict=True
        ):
            step.node = node
    return reply
