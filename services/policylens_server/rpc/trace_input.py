"""Reads the trace that a call names, or brings with it."""

from pathlib import Path

from policylens.v1.models_pb2 import TraceInput
from policylens.v1.summarizer_pb2 import TraceColumns
from policylens_server.errors import InvalidInputError
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import SUMMARIZE
from policylens_server.storage.store import Store
from policylens_server.storage.traces import STEPS, trace_collection
from policylens_server.traces import stored
from policylens_server.traces.read import Columns, read_trace
from policylens_server.traces.trace import Trace


def read_trace_input(store: Store, given: TraceInput, upload: Path) -> Trace:
    """`upload` holds the file that came with the call, if one did. It may be overwritten."""
    if given.HasField("filename"):
        return read_trace(upload, given.filename, columns_of(given.columns))
    if not given.name:
        raise InvalidInputError("name a stored trace, or send a file with its filename")
    CALLER.get().require(SUMMARIZE)
    traces = trace_collection(store)
    traces.download(traces.id(given.name), STEPS, upload)
    return stored.load(upload)


def columns_of(message: TraceColumns) -> Columns:
    given = {field.name: value for field, value in message.ListFields()}
    lists = {name: tuple(v) for name, v in given.items() if not isinstance(v, str | int)}
    given.update(lists)
    return Columns(**given)
