"""Gives a client some of a trace's states, on which it checks a policy that it exports."""

import re
from pathlib import Path

import numpy as np

from policylens.v1.models_pb2 import ReadStatesRequest, ReadStatesResponse
from policylens_server.policies.trace_states import values_of
from policylens_server.rpc.trace_input import read_trace_input
from policylens_server.storage.store import Store
from policylens_server.traces.trace import Trace

RUNS, RUN_STEPS = 32, 32  # of consecutive steps
MOST_VALUES = 2**18


def read_states(store: Store, request: ReadStatesRequest, upload: Path) -> ReadStatesResponse:
    trace = read_trace_input(store, request.trace, upload)
    steps, width = trace.states.shape
    starts = np.linspace(0, max(steps - RUN_STEPS, 0), RUNS).astype(np.intp)
    runs = (starts[:, None] + np.arange(min(RUN_STEPS, steps))).ravel()
    # A branch on a threshold shows at a feature's extremes, however rare those are.
    rows = np.unique([*runs, *trace.states.argmin(0), *trace.states.argmax(0)])
    rows = rows[:: -(-len(rows) * width // MOST_VALUES)]
    reply = ReadStatesResponse(feature_names=[feature.name for feature in trace.features])
    reply.values.extend(values_of(trace, rows, range(width)).ravel().tolist())
    for shape in _array_shapes(trace):
        reply.shapes.add(sizes=shape)
    return reply


def _array_shapes(trace: Trace) -> list[list[int]]:
    """From labels such as `image[6,6,2]`, of which an array's last is the largest."""
    cells = (re.fullmatch(r"(.*)\[(\d+(?:,\d+)+)\]", feature.label) for feature in trace.features)
    last = {cell[1]: cell[2] for cell in cells if cell}
    return [[int(index) + 1 for index in indices.split(",")] for indices in last.values()]
