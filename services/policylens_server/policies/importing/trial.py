"""Reads an imported file, rewrites it and proves the rewrite. It runs in a child process."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import ImportSettings, Model
from policylens_common.constants import MAX_HISTORY
from policylens_server import npz
from policylens_server.analysis.spec import read_spec
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import Flags, reads_frames
from policylens_server.models.graph_checks import SUBGRAPHS, parse_graph
from policylens_server.policies.frame_input import GREY_STACK, FrameInput
from policylens_server.policies.importing import terms
from policylens_server.policies.importing.agreement import Taken, taken_in
from policylens_server.policies.importing.batching import settle_batching
from policylens_server.policies.importing.exported import ExportedFile
from policylens_server.policies.importing.features import columns_in, inputs_of
from policylens_server.policies.importing.graph import Graph
from policylens_server.policies.importing.groups import check_names, describe_voters, group
from policylens_server.policies.importing.proof import check_repeats, head_scores, play_plain, prove
from policylens_server.policies.importing.readings import Reading
from policylens_server.policies.importing.rewrite import rewrite
from policylens_server.policies.importing.understand import in_sentences, settle
from policylens_server.policies.network import Network
from policylens_server.policies.pixels import frame_estimator
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import AllSubsets, Estimator
from policylens_server.policies.trace_states import states_at
from policylens_server.policies.vector import VectorPolicy
from policylens_server.traces import stored
from policylens_server.traces.trace import Trace

MAX_STATE_BYTES = 32 * 2**20  # of one stream's recurrent state, over all its subsets
PROBES = 5


class Plain(NamedTuple):
    graph: bytes
    network: Network
    reading: Reading


def try_policy(request: bytes) -> bytes:
    """The completed Model, and the plain file."""
    given = npz.unpack(request)
    model = Model.FromString(given["model"].tobytes())
    settings = ImportSettings.FromString(given["settings"].tobytes())
    graph = Graph(parse_graph(given["graph"].tobytes(), allowed=SUBGRAPHS))
    file = ExportedFile(graph, len(model.imported.features))
    if reads_frames(model):
        plain = _try_on_frames(file, model, settings)
        estimator = frame_estimator(len(model.concepts))
    else:
        trace = stored.from_bytes(given["trace"].tobytes())
        plain, estimator = _try_on_states(file, model, settings, trace)
    model.imported.exact = isinstance(estimator, AllSubsets)
    state_bytes = sum(part.nbytes for part in plain.network.initial_state(1))
    if (size := estimator.subsets * estimator.backgrounds * state_bytes) > MAX_STATE_BYTES:
        raise LimitError(
            f"a stream's recurrent state would take {size:,} bytes, and the limit is "
            f"{MAX_STATE_BYTES:,}: group some features"
        )
    return npz.pack({"model": model.SerializeToString(), "graph": plain.graph})


def _try_on_frames(file: ExportedFile, model: Model, settings: ImportSettings) -> Plain:
    model.imported.observation = _frame_kind(file, model)
    shape = (PROBES, *file.observations[0].shape[1:])
    probes = np.random.default_rng(0).integers(256, size=shape) / (
        255 if settings.unit_pixels else 1
    )
    plain = _read(file, model, settings, probes, np.arange(PROBES) == 0, None)
    if plain.reading.parts > 1 or plain.reading.choices != (len(model.actions),):
        raise InvalidInputError(
            f"expected {len(model.actions)} scores, for the actions of {model.environment.id} "
            f"({', '.join(model.actions)}); found {plain.reading}"
        )
    model.history = FrameInput(model, plain.network).history
    if settings.action_names:
        model.action_labels[:] = _given_names(settings, len(model.actions))
    return plain


def _try_on_states(
    file: ExportedFile, model: Model, settings: ImportSettings, trace: Trace
) -> tuple[Plain, Estimator]:
    about = model.imported
    features = [about.features[column] for column in columns_in(trace, file)]
    about.ClearField("features")
    about.features.extend(features)
    about.observation = "features"
    about.inputs.extend(inputs_of(file, about.features))
    if file.observations[1:] and not about.observation_keys:
        about.observation_keys[:] = [port.name for port in file.observations]

    values, starts = states_at(model, trace, np.arange(len(trace.states)))
    plain = _read(file, model, settings, values, starts, taken_in(trace))
    reading = plain.reading
    if reading.amounts or reading.choices[1:] or settings.action_parts:
        about.action_parts[:] = reading.choices
    named, slots = _terms(file, model, settings, reading.amounts)
    _name_actions(model, settings, reading, trace, named.moved)
    model.concepts[:] = group(about, slots, settings)
    if voters := describe_voters(model):
        about.understood.insert(1, voters)
    return plain, VectorPolicy(model, plain.network, values, Runtime()).estimator


def _read(
    file: ExportedFile,
    model: Model,
    settings: ImportSettings,
    observations: NDArray[Any],
    starts: Flags,
    taken: Taken | None,
) -> Plain:
    check_repeats(file, observations, starts)
    about, played = model.imported, file.play(observations, starts)
    reading = settle(file, head_scores(file, played), taken, settings)
    about.outputs = "amounts" if reading.amounts else reading.kind
    if settings.samples_actions and about.outputs in ("q-values", "amounts"):
        raise InvalidInputError(f"a policy that gives {about.outputs} has no odds to sample by")
    if file.mask and file.size(file.mask) != sum(reading.choices):
        raise InvalidInputError(f"expected a mask for the choices of {reading}; found {file.mask}")
    probes = observations[np.linspace(0, len(observations) - 1, PROBES).astype(np.intp)]
    graph, network = settle_batching(rewrite(file, reading), about, probes)
    prove(file, reading, played, *play_plain(network, observations, starts))
    about.rewritten, about.recurrent, about.has_value = True, bool(file.states), bool(file.value)
    about.understood[:] = in_sentences(file, reading)
    return Plain(graph, network, reading)


def _frame_kind(file: ExportedFile, model: Model) -> str:
    port, *others = file.observations
    frame, sizes = (model.frame_height, model.frame_width, 3), port.shape[1:]
    if others:
        raise InvalidInputError(
            f"expected each input after the frames to be `action_mask`, or recurrent state with an "
            f"output `next_{others[0].name}`; found {others[0]}"
        )
    if model.imported.unit_pixels and not port.dtype.startswith("float"):
        raise InvalidInputError(f"expected a float input for pixels from 0 to 1; found {port}")
    if sizes == frame:
        return "frame"
    if sizes[1:] == frame and 0 < sizes[0] <= MAX_HISTORY:
        return "frames"
    if sizes == GREY_STACK:
        return "grey-stack"
    shown = ", ".join(map(str, frame))
    hint = "; a policy on feature vectors takes states, not concepts" if len(sizes) < 2 else ""
    raise InvalidInputError(
        f"expected an input of [n, {shown}], [n, history, {shown}] or [n, 4, 84, 84]; "
        f"found {port}{hint}"
    )


def _terms(
    file: ExportedFile, model: Model, settings: ImportSettings, amounts: int
) -> tuple[terms.Terms, list[terms.Slot]]:
    """Terms that the user gives must fit. The file's own are left out if they do not."""
    values, first = len(model.imported.features), file.row_shape(file.observations[0])
    metadata = {entry.key: entry.value for entry in file.graph.model.metadata_props}
    given = terms.in_yaml(settings.terms) if settings.terms else terms.Terms()
    if given.moved and len(given.moved) != amounts and not given.terms:
        raise InvalidInputError(
            f"the terms name {len(given.moved)} joints, but the policy gives {amounts} amounts"
        )
    named = given
    try:
        named = terms.merged(given, terms.in_metadata(metadata))
        if first[1:] and {term.history for term in named.terms} == {first[0]}:  # [history, values]
            named = replace(named, by_step=True)
        return named, named.lay_out(values, amounts) if named.terms else []
    except InvalidInputError as error:
        if given.terms:
            raise InvalidInputError(f"the terms do not fit: {error}") from None
        model.imported.notes.append(f"The terms in its metadata are not used: {error}.")
        return named, []


def _name_actions(
    model: Model, settings: ImportSettings, reading: Reading, trace: Trace, joints: Sequence[str]
) -> None:
    """By the user, the predicates, the trace or the joints, or else by number."""
    amounts = reading.amounts
    names = [f"action {number}" for number in range(amounts)]
    for part, size in enumerate(reading.choices, amounts):
        words = f"part {part} choice" if model.imported.action_parts else "action"
        names += [f"{words} {number}" for number in range(size)]
    columns = trace.action_ranges.names if trace.action_ranges else ()
    if len(columns) == reading.parts:
        names[:amounts] = columns[:amounts]
    if len(joints) == amounts and all(name[-1].isdecimal() for name in names[:amounts]):
        names[:amounts] = check_names(joints)
    known = dict(reading.names)
    if model.predicates and not model.imported.action_parts:
        known |= read_spec(model.predicates.encode()).actions
    names = [known.get(number, name) for number, name in enumerate(names)]
    model.actions[:] = _given_names(settings, len(names)) if settings.action_names else names


def _given_names(settings: ImportSettings, count: int) -> Sequence[str]:
    if len(names := settings.action_names) != count:
        raise InvalidInputError(f"there are {len(names)} action names, but {count} outputs")
    return check_names(names)
