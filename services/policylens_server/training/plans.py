"""Turns a request into a plan, refusing now whatever would fail later."""

import importlib.util
from collections.abc import Sequence

from policylens.patches import Grid
from policylens.v1.models_pb2 import Model
from policylens.v1.training_pb2 import CreateModelRequest, TrainingPlan
from policylens_server.caps.predicates import compile_groups
from policylens_server.caps.spec import read_spec
from policylens_server.configs.library import built_in, check_config, config_text, parse_config
from policylens_server.configs.schema import NEWEST_REVISION, GameConfig
from policylens_server.envs.atari import resolve, rom_of
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.explain.features import feature_names
from policylens_server.models.contract import CONFIG, WEIGHTS, grid_of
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

    if request.game:
        config = built_in(request.game)
        if base_config and base_config.environment.id == config.environment.id:
            config = _with_network_of(base_config, config)
    elif request.HasField("config"):
        config = parse_config(request.config)
    elif base_config:
        config = base_config
    else:
        raise InvalidInputError("name a game, a config or a base model")
    overrides = {
        name: getattr(request, name) for name in ("steps", "seed") if request.HasField(name)
    }
    settings = config.model_dump() | overrides
    if "revision" not in config.network.model_fields_set:
        revision = base_config.network.revision if base_config else NEWEST_REVISION
        settings["network"]["revision"] = revision
    config = check_config(settings)

    model = planned_model(plan, config)
    grid = grid_of(model)
    _check_actions(config, model.actions)
    _check_predicates(config, model)
    if base_config:
        _check_same_network(config, base_config)
    if request.annotation_set:
        AnnotationSets(host.store).match(request.annotation_set, config.concept_names, grid)
    elif config.network.guided:
        _check_rules(config, grid, learnt=base_config is not None)

    game = rom_of(config.environment.id).replace("_", "-")
    plan.model_id = check_id(
        request.model_id or f"{game}-{new_id(request.request_id)[:8]}", "model"
    )
    plan.config = config_text(config)
    plan.model.CopyFrom(model)
    return plan, config


def planned_model(plan: TrainingPlan, config: GameConfig) -> Model:
    """The environment is resolved here, unless the plan has done so already."""
    if plan.HasField("model"):
        return plan.model
    return describe_model(config, resolve(config.environment.id))


def _with_network_of(base: GameConfig, config: GameConfig) -> GameConfig:
    """A built-in config's network may have changed since `base` was trained from it."""
    kept = ("concepts", "anchor", "network", "predicates")
    return config.model_copy(update={name: getattr(base, name) for name in kept})


def _check_actions(config: GameConfig, actions: Sequence[str]) -> None:
    listed = ", ".join(actions)
    if unknown := config.network.initial_bias.keys() - actions:
        raise InvalidInputError(
            f"config: network.initial_bias: {min(unknown)!r} is not one of {listed}"
        )
    if config.predicates and len(config.predicates.actions) not in (0, len(actions)):
        raise InvalidInputError(f"config: predicates.actions must name each of {listed}")


def _check_predicates(config: GameConfig, model: Model) -> None:
    if config.predicates is None:
        return
    features = [Feature(name) for name in feature_names(model)]
    compile_groups(read_spec(config.predicates.text().encode()), features)


def _check_same_network(config: GameConfig, base: GameConfig) -> None:
    def shape(of: GameConfig) -> dict[str, object]:
        return {
            "environment.id": of.environment.id,
            "concepts": of.concept_names,
            "network.architecture": of.network.architecture,
            "network.patch_size": of.network.patch_size,
            "network.history": of.network.history,
            "network.encoder_width": of.network.encoder_width,
            "network.revision": of.network.revision,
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
