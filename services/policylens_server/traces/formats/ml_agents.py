"""Unity ML-Agents' demonstrations: a header, the behaviour's parameters, and a record per decision.

Each is a protobuf message that follows its length. A record has what the agent saw, and the reward
and the end flags that led there. The one that ends an episode has its last observation.
"""

import io
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, proto
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces.formats.arrays import Array, tabulate
from policylens_server.traces.limits import check_size
from policylens_server.traces.table import Pictures, Table

HEADER_BYTES = 33
VERSIONS = (0, 1)
# The fields that are read here, with their numbers in ML-Agents' protos. A list is repeated.
MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Header": {"version": (1, "int32"), "records": (3, "int32")},
    "Parameters": {},
    "Record": {"info": (1, "Info"), "action": (2, "Action")},
    "Info": {
        "reward": (7, "float"),
        "done": (8, "bool"),
        "max_step_reached": (9, "bool"),
        "sensors": (13, ["Sensor"]),
        "group_reward": (15, "float"),
    },
    "Action": {"vector": (1, ["float"]), "continuous": (6, ["float"]), "discrete": (7, ["int32"])},
    "Sensor": {"shape": (1, ["int32"]), "floats": (4, "Floats"), "name": (8, "string")},
    "Floats": {"values": (1, ["float"])},
}


def read(path: Path) -> Table:
    infos, actions = [], []
    for record in _records(io.BytesIO(path.read_bytes())):
        infos.append(record.info)
        # Files from before mixed actions have only the one vector.
        actions.append([*record.action.continuous, *record.action.discrete] or record.action.vector)
    done = np.array([info.done for info in infos], np.bool_)
    steps = np.flatnonzero(~done[:-1])
    if not len(steps):
        raise InvalidInputError("it has no steps")
    outcomes = [infos[step + 1] for step in steps]
    acted = steps + 1 if _is_one_late(actions, done) else steps
    arrays = {
        "episode": np.cumsum(done)[steps],
        "action": _stacked([actions[record] for record in acted], "action"),
        "reward": np.array([info.reward + info.group_reward for info in outcomes]),
        "terminated": np.array([info.done and not info.max_step_reached for info in outcomes]),
    }
    named = {name: Array.of(array) for name, array in arrays.items()}
    return tabulate(_observations([infos[step] for step in steps]) | named)


def _is_one_late(actions: list[Any], done: NDArray[np.bool_]) -> bool:
    """Unity writes a record before it decides, so that it holds the action before.

    An episode's first record then has zeros. Files converted from the format of 2019, as Unity's
    own examples were, have each action with its observation, and none in the last record.
    """
    starts = np.flatnonzero(done[:-1]) + 1  # the recording may have begun within an episode
    return bool(actions[-1]) and not any(any(actions[start]) for start in starts.tolist() or [0])


def _observations(infos: list[Any]) -> dict[str, Array]:
    sensors = infos[0].sensors
    check_size(columns=len(sensors))
    if any(len(info.sensors) != len(sensors) for info in infos):
        raise InvalidInputError("its records have different sensors")
    names = [sensor.name for sensor in sensors]
    if not all(names) or len(set(names)) < len(names):
        names = [f"sensor{index}" for index in range(len(sensors))]
    arrays = {}
    for index, sensor in enumerate(sensors):
        name = f"obs.{names[index]}" if len(sensors) > 1 else "obs"
        if not sensor.HasField("floats"):  # it holds PNG files
            arrays[name] = Array((), np.dtype(np.uint8), lambda: np.zeros(0), Pictures())
        elif sensor.floats.values:
            values = _stacked([info.sensors[index].floats.values for info in infos], name)
            fits = min(sensor.shape, default=0) > 0 and math.prod(sensor.shape) == values.shape[1]
            arrays[name] = Array.of(values.reshape(len(infos), *sensor.shape) if fits else values)
    return arrays


def _stacked(rows: list[Any], name: str) -> NDArray[np.float32]:
    width = len(rows[0])
    check_size(cells=len(rows) * width)
    for step, row in enumerate(rows):
        if len(row) != width:
            raise InvalidInputError(f"step {step} has {len(row)} values of {name}, not {width}")
    return np.array([list(row) for row in rows], np.float32)


def _records(file: io.BytesIO) -> Iterator[Any]:
    """A recording that Unity never closed counts no records, and is read as far as it is whole."""
    classes = _message_classes()
    header = next(_messages(file, classes["Header"]), None)
    file.seek(HEADER_BYTES)
    if header is None or next(_messages(file, classes["Parameters"]), None) is None:
        raise InvalidInputError("it is not an ML-Agents demonstration")
    if header.version not in VERSIONS:
        raise InvalidInputError(f"it is of version {header.version}; versions 0 and 1 are read")
    check_size(header.records)
    count = 0
    for record in islice(_messages(file, classes["Record"]), max(header.records, 0) or None):
        if not record.info.sensors:
            break
        check_size(count := count + 1)
        yield record
    if count < header.records:
        raise InvalidInputError(
            f"its header counts {header.records:,} records, but record {count} is cut short, "
            "damaged, or from before ML-Agents had sensors"
        )


def _messages(file: io.BytesIO, kind: Any) -> Iterator[Any]:
    """Until the file ends, or one is not whole."""
    try:
        while (message := proto.parse_length_prefixed(kind, file)) is not None:
            yield message
    except (DecodeError, ValueError, OverflowError):
        return


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="demonstration.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            added = message.field.add(name=field_name, number=number, label=field.LABEL_OPTIONAL)
            if isinstance(kind, list):
                added.label, kind = field.LABEL_REPEATED, kind[0]
            if kind in MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, kind
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
