"""Makes the Model and the files of an imported policy, or refuses it."""

import math
from dataclasses import replace

import numpy as np

from policylens.v1.models_pb2 import Environment, ImportSettings, Model, PolicyFeature
from policylens_common.env_packages import is_atari
from policylens_server import npz
from policylens_server.analysis.predicates import compile_groups, name_features
from policylens_server.analysis.spec import read_spec, write_spec
from policylens_server.errors import InvalidInputError
from policylens_server.explain.features import feature_names
from policylens_server.explain.state_reasons import compile_predicates
from policylens_server.models.contract import GRAPH, PLAIN_GRAPH, STATES
from policylens_server.models.graph_checks import SUBGRAPHS, parse_graph
from policylens_server.models.upload import run_trial
from policylens_server.policies.trace_states import pick_rows, states_at, values_of
from policylens_server.policies.vector import BACKGROUNDS
from policylens_server.traces import stored
from policylens_server.traces.trace import Ending, Feature, Trace

OUTPUT_KINDS = ("logits", "probabilities", "q-values", "amounts", "gaussian")
STATE_SETTINGS = ("groups", "open_groups", "terms", "observation_keys", "action_parts", "clip")
ENVIRONMENT_SETTINGS = ("frame_skip", "sticky_actions", "pool_frames", "atari_wrapper")
# Of the trace, on which a policy is tried and which are kept for `reliance`.
KEPT_STATES, KEPT_VALUES = 1000, 2**21
Files = dict[str, bytes]


def values_taken(graph: bytes) -> int:
    """No fewer than a state of the policy has, so that its trace can be read with room for them."""
    inputs = parse_graph(graph, allowed=SUBGRAPHS).graph
    weights = {tensor.name for tensor in inputs.initializer}
    shapes = [one.type.tensor_type.shape.dim for one in inputs.input if one.name not in weights]
    return 1 + sum(math.prod(max(dim.dim_value, 1) for dim in shape) for shape in shapes)


def describe_feature_policy(
    graph: bytes, settings: ImportSettings, trace: Trace
) -> tuple[Model, Files]:
    for given, _ in settings.ListFields():
        if given.name in (*ENVIRONMENT_SETTINGS, "unit_pixels"):
            raise InvalidInputError(f"{given.name} is for a policy on frames, which takes concepts")
    model = _draft(settings, Model(history=1))
    if settings.predicates:
        named = name_features(trace.features, read_spec(settings.predicates))
        trace = replace(trace, features=named)
    model.imported.features.extend(_describe_features(trace))
    count = min(KEPT_STATES, KEPT_VALUES // len(trace.features))
    model, plain = _try(graph, model, settings, stored.to_bytes(_first_steps(trace, count)))
    compile_predicates(model)

    scattered = states_at(model, trace, pick_rows(trace, count, recurrent=False))
    backgrounds = np.random.default_rng(0).permutation(scattered.values)[:BACKGROUNDS]
    kept = states_at(model, trace, pick_rows(trace, count, model.imported.recurrent))
    states = npz.pack({"backgrounds": backgrounds, **kept._asdict()})
    return model, {GRAPH: graph, PLAIN_GRAPH: plain, STATES: states}


def describe_frame_policy(
    graph: bytes, settings: ImportSettings, concepts: Model
) -> tuple[Model, Files]:
    """`concepts` may be still to train. `attach_concepts` then completes the result."""
    for given, _ in settings.ListFields():
        if given.name in STATE_SETTINGS:
            raise InvalidInputError(f"{given.name} is for a policy that takes states")
    if settings.outputs == "amounts":
        raise InvalidInputError(f"{concepts.environment.id} has discrete actions, not amounts")
    borrowed = Model()
    for field in ("anchor", "frame_height", "frame_width", "patch_size", "rows", "columns"):
        setattr(borrowed, field, getattr(concepts, field))
    borrowed.MergeFrom(
        Model(
            environment=concepts.environment,
            concepts=concepts.concepts,
            concept_kinds=concepts.concept_kinds,
            full_areas=concepts.full_areas,
            actions=concepts.actions,
            action_labels=concepts.action_labels,
            predicates=concepts.predicates,
        )
    )
    model = _draft(settings, borrowed)
    if settings.atari_wrapper:
        if not is_atari(model.environment.id):
            raise InvalidInputError(f"atari_wrapper is for ALE's games, not {model.environment.id}")
        model.environment.CopyFrom(
            Environment(id=model.environment.id, frame_skip=4, pool_frames=True)
        )
    for given, value in settings.ListFields():
        if given.name in ENVIRONMENT_SETTINGS:
            setattr(model.environment, given.name, value)
    environment = model.environment
    if not (1 + environment.pool_frames <= environment.frame_skip <= 16):
        raise InvalidInputError("frame_skip must be from 1 to 16, and at least 2 to pool frames")
    if not 0 <= environment.sticky_actions <= 1:
        raise InvalidInputError("sticky_actions must be from 0 to 1")
    if settings.predicates:
        features = [Feature(name) for name in feature_names(model)]
        compile_groups(read_spec(settings.predicates), features)
    model, plain = _try(graph, model, settings)
    return model, {GRAPH: graph, PLAIN_GRAPH: plain}


def attach_concepts(model: Model, concepts: Model) -> None:
    """Gives a policy on frames the trained SCT that finds its concepts."""
    model.imported.concept_model.CopyFrom(concepts)
    model.keep, model.background = concepts.keep, concepts.background
    model.history = max(model.history, concepts.history)


def _draft(settings: ImportSettings, model: Model) -> Model:
    about, model.architecture = model.imported, "imported"
    settings.outputs = settings.outputs.lower().replace("_", "-")
    if settings.outputs not in ("", *OUTPUT_KINDS):
        raise InvalidInputError(
            f"outputs must be one of {', '.join(OUTPUT_KINDS)}, not {settings.outputs[:80]!r}"
        )
    if settings.HasField("clip") and not 0 < settings.clip < math.inf:
        raise InvalidInputError(f"clip must be a number above 0, not {settings.clip}")
    about.observation_keys[:] = settings.observation_keys
    about.samples_actions, about.unit_pixels = settings.samples_actions, settings.unit_pixels
    if settings.predicates:
        model.predicates = write_spec(read_spec(settings.predicates))
    return model


def _try(
    graph: bytes, model: Model, settings: ImportSettings, trace: bytes = b""
) -> tuple[Model, bytes]:
    """The completed model, and its plain file."""
    files = {"graph": graph, "trace": trace}
    files |= {"model": model.SerializeToString(), "settings": settings.SerializeToString()}
    result = npz.unpack(run_trial(f"{__package__}.trial:try_policy", npz.pack(files)))
    return Model.FromString(result["model"].tobytes()), result["graph"].tobytes()


def _first_steps(trace: Trace, count: int) -> Trace:
    """With only their states and actions."""
    amounts = trace.continuous_actions
    return Trace(
        features=trace.features,
        states=trace.states[:count],
        action_table=trace.action_table,
        actions=trace.actions[:count],
        endings=np.append(trace.endings[:count][:-1], np.int8(Ending.TRUNCATED)),
        notes=trace.notes,
        action_ranges=trace.action_ranges,
        continuous_actions=None if amounts is None else amounts[:count],
    )


def _describe_features(trace: Trace) -> list[PolicyFeature]:
    described = []
    for column, feature in enumerate(trace.features):
        values = (
            values_of(trace, slice(None), [column])
            if feature.categories
            else trace.states[:, column]
        )
        described.append(
            PolicyFeature(
                name=feature.name,
                label=feature.label,
                low=values.min(),
                high=values.max(),
                mean=values.mean(),
                std=values.std(),
                whole=bool((values == values.round()).all()),
                categories=feature.categories,
            )
        )
    return described
