"""Reads the trace that a call names, or brings with it."""

from dataclasses import replace
from pathlib import Path

from policylens.v1.models_pb2 import TraceInput
from policylens.v1.summarizer_pb2 import TraceColumns
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import SUMMARIZE
from policylens_server.storage.collection import checksum
from policylens_server.storage.store import Store
from policylens_server.storage.traces import STEPS, trace_collection
from policylens_server.traces import stored
from policylens_server.traces.limits import MAX_POLICY_VALUES
from policylens_server.traces.read import Columns, convert_trace
from policylens_server.traces.trace import Trace

MAX_TRACE_BYTES = 256 * 2**20  # at 8 bytes a value; it is held in the server's own memory


def read_trace_input(
    store: Store, given: TraceInput, upload: Path, policy_values: int = MAX_POLICY_VALUES
) -> Trace:
    """The states of a policy that takes up to so many values, with their actions if it has any.

    `upload` holds the file that came with the call, if one did, in a scratch folder.
    """
    parsed = upload.with_name(STEPS)
    if given.HasField("filename"):
        columns = replace(columns_of(given.columns), policy_values=policy_values)
        convert_trace(upload, given.filename, columns, parsed)
    elif given.name:
        CALLER.get().require(SUMMARIZE)
        traces = trace_collection(store)
        traces.download_steps(traces.id(given.name), parsed)
    else:
        raise InvalidInputError("name a stored trace, or send a file with its filename")
    if (size := parsed.stat().st_size) > MAX_TRACE_BYTES:
        raise LimitError(
            f"the trace takes {size:,} bytes, and the limit here is {MAX_TRACE_BYTES:,}: "
            "give some of its episodes"
        )
    return stored.load(parsed)


def checksum_of(store: Store, given: TraceInput, upload: Path) -> str:
    """Of the file that the trace comes from."""
    traces = trace_collection(store)
    return traces.get(traces.id(given.name)).checksum if given.name else checksum(upload)


def columns_of(message: TraceColumns) -> Columns:
    given = {field.name: value for field, value in message.ListFields()}
    lists = {name: tuple(v) for name, v in given.items() if not isinstance(v, str | int)}
    given.update(lists)
    given["roles"] = tuple((one.name, one.role) for one in message.roles)
    return Columns(**given)
