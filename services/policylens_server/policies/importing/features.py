"""Matches a trace's features with a policy's inputs."""

import math
import re
from collections.abc import Sequence

from policylens.v1.models_pb2 import PolicyFeature, PolicyInput
from policylens_server.errors import InvalidInputError
from policylens_server.policies.grids import squeezed
from policylens_server.policies.importing.exported import ExportedFile
from policylens_server.traces.trace import Trace

CELL = re.compile(r"(.*)\[(\d+(?:,\d+)+)\]")  # a label such as `image[6,6,2]`


def columns_in(trace: Trace, file: ExportedFile) -> list[int]:
    """The trace's column for each value of the inputs: by the inputs' names, or else in order."""
    names = [feature.name for feature in trace.features]
    places = {name: column for column, name in enumerate(names)}
    columns = []
    for port in file.observations:
        own = [f"{port.name}_{index}" for index in range(file.size(port) + 1)]
        if (
            file.size(port) == 1
            and own[0] not in places
            and not re.fullmatch(r"obs_\d+", port.name)
        ):
            own[0] = port.name
        if own.pop() not in places:
            columns += [places[name] for name in own if name in places]
    size = sum(map(file.size, file.observations))
    if len(columns) == size:
        return columns
    if len(names) == size:
        return list(range(size))
    ports, hint = file.observations, ""
    if ports[1:]:
        hint = f"; if one is recurrent state, name its output `next_{ports[-1].name}`"
    elif len(ports[0].shape) > 3:
        hint = "; a policy on a game's frames takes concepts, not states"
    wanted = (
        f"inputs of {len(names)} values in all" if ports[1:] else f"an input of [n, {len(names)}]"
    )
    left_out = [note for note in trace.notes if "named in `features`" in note]
    raise InvalidInputError(
        f"expected {wanted}, since the trace has {len(names)} features "
        f"({', '.join(names[:12])}{', …' * (len(names) > 12)}); "
        f"found {' and '.join(map(str, ports[:12]))}{hint}" + "".join(f". {n}" for n in left_out)
    )


def inputs_of(file: ExportedFile, features: Sequence[PolicyFeature]) -> list[PolicyInput]:
    """The file's. A lone flat one is cut into the arrays that the features' labels show."""
    inputs = [PolicyInput(name=p.name, shape=file.row_shape(p)) for p in file.observations]
    arrays, start = _labelled_arrays(features), 0
    for one in inputs:
        given = arrays.get(start)
        shape, start = squeezed(one.shape), start + math.prod(one.shape)
        fills_it = given and math.prod(given.shape) == math.prod(shape)
        if given and fills_it and len(shape) > 1 and squeezed(given.shape) != shape:
            raise InvalidInputError(
                f"the trace's {given.name!r} has the shape {list(given.shape)}, but the input "
                f"{one.name!r} takes {list(one.shape)}: put its axes in that order"
            )
    if inputs[1:] or len(inputs[0].shape) > 1 or not arrays:
        return inputs
    inputs, end = [], 0
    for start, array in [*arrays.items(), (len(features), PolicyInput())]:
        inputs += [PolicyInput(shape=[start - end])] * (start > end) + [array]
        end = start + math.prod(array.shape)
    return inputs[:-1]


def _labelled_arrays(features: Sequence[PolicyFeature]) -> dict[int, PolicyInput]:
    """By first column: the arrays of several axes that are whole and in order."""
    found: dict[str, list[int]] = {}
    for column, feature in enumerate(features):
        if cell := CELL.fullmatch(feature.label):
            found.setdefault(cell[1], []).append(column)
    arrays = {}
    for name, columns in found.items():
        last = features[columns[-1]].label[len(name) + 1 : -1]
        shape = [int(index) + 1 for index in last.split(",")]
        if math.prod(shape) == len(columns) == columns[-1] - columns[0] + 1:
            arrays[columns[0]] = PolicyInput(name=name, shape=shape)
    return arrays
