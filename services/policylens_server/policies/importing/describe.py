"""Makes the Model and the files of an imported policy, or refuses it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Environment, FeatureGroup, ImportSettings, Model, PolicyFeature
from policylens_common.env_packages import is_atari
from policylens_common.patches import Indices
from policylens_server import npz
from policylens_server.analysis.predicates import compile_groups
from policylens_server.analysis.spec import MAX_TEXT, read_spec, write_spec
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.explain.features import feature_names
from policylens_server.explain.state_reasons import compile_predicates
from policylens_server.models.contract import GRAPH, STATES
from policylens_server.models.upload import run_trial
from policylens_server.policies.trace_states import pick_rows, states_at, values_of
from policylens_server.policies.vector import BACKGROUNDS
from policylens_server.traces.trace import Feature, Trace

OUTPUT_KINDS = ("logits", "probabilities", "q-values", "amounts")
ENVIRONMENT_SETTINGS = ("frame_skip", "sticky_actions", "pool_frames", "atari_wrapper")
KEPT_STATES = 1000  # of the trace, for `reliance`
MAX_GROUP_PATTERNS = 4096
Files = dict[str, bytes]


def describe_feature_policy(
    graph: bytes, settings: ImportSettings, trace: Trace
) -> tuple[Model, Files]:
    for given, _ in settings.ListFields():
        if given.name in (*ENVIRONMENT_SETTINGS, "unit_pixels"):
            raise InvalidInputError(f"{given.name} is for a policy on frames, which takes concepts")
    model = _draft(settings, Model(history=1))
    model.imported.features.extend(_describe_features(trace))
    model.concepts[:] = _group(model.imported.features, settings.groups)
    compile_predicates(model)

    random_rows = pick_rows(trace, KEPT_STATES, recurrent=False)
    first_rows = pick_rows(trace, KEPT_STATES, recurrent=True)
    scattered, first = states_at(model, trace, random_rows), states_at(model, trace, first_rows)
    backgrounds = np.random.default_rng(0).permutation(scattered.values)[:BACKGROUNDS]
    model, chosen = _try(graph, model, backgrounds=backgrounds, **first._asdict())
    _name_actions(model, settings, _compare_with_trace(model, trace, chosen))
    kept = first if model.imported.recurrent else scattered
    return model, {GRAPH: graph, STATES: npz.pack({"backgrounds": backgrounds, **kept._asdict()})}


def describe_frame_policy(graph: bytes, settings: ImportSettings, concepts: Model) -> Model:
    """`concepts` may be still to train. `attach_concepts` then completes the result."""
    if settings.groups or settings.observation_keys or settings.action_parts:
        raise InvalidInputError("groups, keys and action parts are for a policy that takes states")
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
    model, _ = _try(graph, model)
    if settings.action_names:
        model.action_labels[:] = _checked_names(settings.action_names, len(model.actions))
    return model


def attach_concepts(model: Model, concepts: Model) -> None:
    """Gives a policy on frames the trained SCT that finds its concepts."""
    model.imported.concept_model.CopyFrom(concepts)
    model.keep, model.background = concepts.keep, concepts.background
    model.history = max(model.history, concepts.history)


def _draft(settings: ImportSettings, model: Model) -> Model:
    about, model.architecture = model.imported, "imported"
    about.outputs = settings.outputs.lower().replace("_", "-") or "logits"
    if about.outputs not in OUTPUT_KINDS:
        raise InvalidInputError(
            f"outputs must be one of {', '.join(OUTPUT_KINDS)}, not {settings.outputs[:80]!r}"
        )
    if settings.samples_actions and about.outputs in ("q-values", "amounts"):
        raise InvalidInputError(f"a policy that gives {about.outputs} has no odds to sample by")
    about.action_parts[:], about.observation_keys[:] = (
        settings.action_parts,
        settings.observation_keys,
    )
    about.samples_actions, about.unit_pixels = settings.samples_actions, settings.unit_pixels
    if settings.predicates:
        model.predicates = write_spec(read_spec(settings.predicates))
    return model


def _try(graph: bytes, model: Model, **arrays: NDArray[Any]) -> tuple[Model, Indices]:
    request = npz.pack({"graph": graph, "model": model.SerializeToString(), **arrays})
    result = npz.unpack(run_trial(f"{__package__}.trial:try_policy", request))
    return Model.FromString(result["model"].tobytes()), result["chosen"]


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


def _group(features: Sequence[PolicyFeature], groups: Sequence[FeatureGroup]) -> list[str]:
    """The concepts, in the order of their first features. Gives each feature its own."""
    if sum(len(group.features) for group in groups) > MAX_GROUP_PATTERNS:
        raise LimitError(f"groups can list {MAX_GROUP_PATTERNS:,} names at most: use a *")
    group_of: dict[str, str] = {}
    for group in groups:
        _checked_names([group.name], 1)
        for pattern in group.features:
            head, star, tail = pattern.partition("*")
            matches = re.compile(re.escape(head) + ".*" * len(star) + re.escape(tail)).fullmatch
            members = [f.name for f in features if matches(f.name) or matches(f.label or f.name)]
            if not members:
                raise InvalidInputError(f"group {group.name!r}: no feature matches {pattern!r}")
            for name in members:
                if group_of.setdefault(name, group.name) != group.name:
                    raise InvalidInputError(f"{name!r} is in two groups")
    if clash := {f.name for f in features if f.name not in group_of} & set(group_of.values()):
        raise InvalidInputError(f"group {min(clash)!r} has the name of a feature outside it")
    concepts: dict[str, int] = {}
    for feature in features:
        feature.concept = concepts.setdefault(
            group_of.get(feature.name, feature.name), len(concepts)
        )
    return list(concepts)


def _compare_with_trace(model: Model, trace: Trace, chosen: Indices) -> dict[int, str]:
    """Notes if the policy acts unlike the trace. Otherwise gives the trace's names for actions."""
    count, about = len(model.actions), model.imported
    if about.outputs == "amounts" or about.action_parts:
        parts = trace.action_ranges.names if trace.action_ranges else ()
        return dict(enumerate(parts)) if about.outputs == "amounts" and len(parts) == count else {}
    numbers = np.array([action.number for action in trace.action_table])
    agreement = float(np.mean(numbers[trace.actions[: len(chosen)]] == chosen))
    if agreement > (1 + 3 / count) / 4:  # a quarter of the way from chance to always
        return {one.number: one.name for one in trace.action_table if one.name != str(one.number)}
    if len(numbers) > 1:
        about.notes.append(
            f"The policy's best action is the trace's on only {agreement:.0%} of its steps. "
            "If it made the trace, check that the file takes the same features, order and units."
        )
    return {}


def _name_actions(model: Model, settings: ImportSettings, from_trace: dict[int, str]) -> None:
    if settings.action_names:
        model.actions[:] = _checked_names(settings.action_names, len(model.actions))
        return
    spoken = model.predicates and not model.imported.action_parts
    known = from_trace | (dict(read_spec(model.predicates.encode()).actions) if spoken else {})
    model.actions[:] = [known.get(number, name) for number, name in enumerate(model.actions)]


def _checked_names(names: Sequence[str], count: int) -> Sequence[str]:
    if len(names) != count:
        raise InvalidInputError(f"there are {len(names)} action names, but {count} outputs")
    for name in names:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_TEXT):
            raise InvalidInputError(
                f"{name[:80]!r} is not a name: one line of up to {MAX_TEXT} letters"
            )
    return names
