"""Turns a request into a plan, refusing now whatever would fail later."""

import importlib.util
import re
from collections.abc import Sequence
from typing import Any

from policylens.v1.models_pb2 import Model
from policylens.v1.training_pb2 import CreateModelRequest, TrainingPlan
from policylens_common.env_packages import is_atari
from policylens_common.patches import Grid
from policylens_server.analysis.predicates import compile_groups
from policylens_server.concepts.edits import edited
from policylens_server.configs.library import (
    built_in,
    built_in_name,
    check_config,
    check_partial,
    config_text,
    parse_config,
    read_settings,
    settings_text,
)
from policylens_server.configs.schema import MAX_SHRINK, NEWEST_REVISION, GameConfig
from policylens_server.envs.atari import rom_of
from policylens_server.envs.registry import check_size, environment_named, fitting_shrink, resolve
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.explain.features import feature_names
from policylens_server.models.contract import CONFIG, WEIGHTS
from policylens_server.models.description import describe_model
from policylens_server.models.registry import key_of
from policylens_server.rpc.host import Host
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.storage.collection import check_id, new_id
from policylens_server.traces.trace import Feature


def make_plan(host: Host, request: CreateModelRequest) -> tuple[TrainingPlan, GameConfig]:
    if host.settings.training_workers and not importlib.util.find_spec("torch"):
        raise PreconditionError('training needs torch: pip install "policylens[train]"')
    plan, base_config = TrainingPlan(annotation_set=request.annotation_set), None
    if request.base_model:
        base = host.models.get(request.base_model)
        if WEIGHTS not in base.files:
            raise PreconditionError(f"{base.name} was uploaded, so it has no weights to train")
        plan.base_model = key_of(base)
        base_config = parse_config(host.models.read(base, CONFIG).decode())

    settings = _requested_settings(request, base_config) | {
        name: getattr(request, name) for name in ("steps", "seed") if request.HasField(name)
    }
    if "concepts" in settings:
        config = edited(check_config(settings), request.edits)
        if "revision" not in config.network.model_fields_set:
            revision = base_config.network.revision if base_config else NEWEST_REVISION
            network = config.network.model_copy(update={"revision": revision})
            config = config.model_copy(update={"network": network})
        if base_config:
            _check_same_network(config, base_config)
        model, _ = check_game(host, config, request.annotation_set, base_config is not None)
        plan.config = config_text(config)
    elif request.edits:
        raise InvalidInputError("edits need a config that has `concepts`")
    elif base_config:
        raise InvalidInputError("config: it needs the base model's `concepts`")
    else:
        partial, config, model = plan_partial(settings, request.annotation_set)
        plan.config, plan.finds_concepts = settings_text(partial), True

    plan.model_id = check_id(
        request.model_id or f"{_game_name(config)}-{new_id(request.request_id)[:8]}", "model"
    )
    host.models.check_name(plan.model_id, config.environment.id)
    plan.model.CopyFrom(model)
    return plan, config


def check_game(
    host: Host, config: GameConfig, annotation_set: str, learnt: bool = False
) -> tuple[Model, Grid]:
    """Refuses a config that does not fit its environment or its annotations."""
    spec = resolve(config.environment.message())
    check_size(config.environment.id, spec)
    model, grid = describe_model(config, spec), config.grid(spec)
    _check_actions(config, model.actions)
    _check_predicates(config, model)
    if annotation_set:
        AnnotationSets(host.store).match(annotation_set, config.concept_names, grid)
    elif config.network.guided:
        _check_rules(config, grid, learnt)
    return model, grid


def plan_partial(
    partial: dict[str, Any], annotation_set: str
) -> tuple[dict[str, Any], GameConfig, Model]:
    """A config with no concepts, with its frames shrunk to fit; and stand-ins for what it gives."""
    if annotation_set:
        raise InvalidInputError("annotations need a config that names their `concepts`")
    config = check_partial(partial)
    spec = resolve(config.environment.message())
    if config.environment.shrink is None and (shrink := min(fitting_shrink(spec), MAX_SHRINK)) > 1:
        partial = partial | {"environment": partial["environment"] | {"shrink": shrink}}
        return plan_partial(partial, annotation_set)
    check_size(config.environment.id, spec)
    _check_actions(config, spec.actions)
    return partial, config, describe_model(config, spec)


def planned_model(plan: TrainingPlan, config: GameConfig) -> Model:
    """The environment is resolved here, unless the plan has done so already."""
    if not plan.HasField("model"):
        return describe_model(config, resolve(config.environment.message()))
    if plan.finds_concepts:
        return describe_model(config, EnvironmentSpec.of(plan.model))
    return plan.model


def _requested_settings(request: CreateModelRequest, base: GameConfig | None) -> dict[str, Any]:
    if request.HasField("config"):
        return read_settings(request.config)
    if built_in_name(request.game):
        config = built_in(request.game)
        if base and base.environment.id == config.environment.id:
            config = _with_network_of(base, config)
        return config.model_dump(exclude_unset=True)
    if request.game:
        environment_id = environment_named(request.game).id
        if base is None:
            return {"environment": {"id": environment_id}}
        if base.environment.id != environment_id:
            raise InvalidInputError(f"the base model plays {base.environment.id}")
    if base is None:
        raise InvalidInputError("name a game, a config or a base model")
    return base.model_dump(exclude_unset=True)


def _game_name(config: GameConfig) -> str:
    """The start of a model's id, such as `space-invaders`."""
    name = config.environment.id
    name = rom_of(name) if is_atari(name) else re.sub(r"-v\d+$", "", name)
    return re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "agent"


def _with_network_of(base: GameConfig, config: GameConfig) -> GameConfig:
    """A built-in config's network or learner may have changed since `base` was trained from it."""
    if base.learner != config.learner:
        return base
    kept = ("concepts", "anchor", "network", "predicates")
    return config.model_copy(update={name: getattr(base, name) for name in kept})


def _check_actions(config: GameConfig, actions: Sequence[str]) -> None:
    listed = ", ".join(actions)
    if unknown := config.network.initial_bias.keys() - actions:
        raise InvalidInputError(
            f"config: network.initial_bias: {min(unknown)!r} is not one of {listed}"
        )
    if config.predicates and set(config.predicates.actions) not in (set(), {*range(len(actions))}):
        raise InvalidInputError(f"config: predicates.actions must name each of {listed}")


def _check_predicates(config: GameConfig, model: Model) -> None:
    if config.predicates is None:
        return
    features = [Feature(name) for name in feature_names(model)]
    compile_groups(config.predicates, features)


def _check_same_network(config: GameConfig, base: GameConfig) -> None:
    def shape(of: GameConfig) -> dict[str, object]:
        return {
            "environment.id": of.environment.id,
            "environment.shrink": of.environment.shrink,
            "environment.options": of.environment.options,
            "concepts": of.concept_names,
            "learner": of.learner,
            "network.architecture": of.network.architecture,
            "network.patch_size": of.network.patch_size,
            "network.history": of.network.history,
            "network.encoder_width": of.network.encoder_width,
            "network.revision": of.network.revision,
            "network.objects": of.network.objects,
            "network.facing": of.network.facing,
            "network.wavelengths": of.network.wavelengths,
            "network.scenery": of.network.scenery,
            "network.policy_width": of.network.policy_width,
            "guidance.guider_width": of.guidance.guider_width,
        }

    for setting, theirs in shape(base).items():
        if shape(config)[setting] != theirs:
            raise InvalidInputError(f"config: {setting} must be the base model's: {theirs}")


def _check_rules(config: GameConfig, grid: Grid, learnt: bool) -> None:
    """A base model's guider has learnt already, so it can go on with no rules at all."""
    bare = [concept.name for concept in config.concepts if not concept.rules]
    if bare and not (learnt and len(bare) == len(config.concepts)):
        raise InvalidInputError(
            f"config: concept {bare[0]!r} has no rules: give it some, or give annotations"
        )
    for concept in config.concepts:
        for rule in concept.rules:
            for span, side in ((rule.rows, grid.height), (rule.columns, grid.width)):
                if span and span[0] >= side:
                    raise InvalidInputError(
                        f"config: a rule of {concept.name!r} lies off the "
                        f"{grid.height}×{grid.width} screen"
                    )
