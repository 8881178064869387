"""What a model says of itself: the Model message, in its manifest and in its ONNX metadata."""

from collections.abc import Mapping

from google.protobuf import json_format

from policylens.v1.models_pb2 import Model
from policylens_common.constants import MAX_HISTORY
from policylens_server.analysis.spec import write_spec
from policylens_server.configs.schema import PATCH_SIZES, GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import MAX_CONCEPTS, grid_of

METADATA = "policylens"  # the key of the Model, as JSON


def describe_model(config: GameConfig, spec: EnvironmentSpec) -> Model:
    """All that is known before training, which adds `history`, `keep`, `background` and `steps`."""
    grid = config.grid(spec)
    labels = config.predicates.actions.items() if config.predicates else ()
    return Model(
        environment=config.environment.message(),
        architecture=config.network.architecture,
        concepts=config.concept_names,
        concept_kinds={one.name: one.kind for one in config.concepts if one.kind != "object"},
        full_areas={one.name: one.full_area for one in config.concepts if one.full_area},
        anchor=config.anchor or "",
        actions=spec.actions,
        frame_height=spec.height,
        frame_width=spec.width,
        patch_size=grid.side,
        rows=grid.rows,
        columns=grid.columns,
        predicates=write_spec(config.predicates) if config.predicates else "",
        action_labels=[name for _, name in sorted(labels)],
    )


def to_metadata(model: Model) -> dict[str, str]:
    return {METADATA: json_format.MessageToJson(model, indent=None, sort_keys=True)}


def from_metadata(metadata: Mapping[str, str]) -> Model:
    if METADATA not in metadata:
        raise InvalidInputError(
            f"the model has no {METADATA!r} metadata: import a policy that was trained "
            "elsewhere, with `policylens models import`"
        )
    try:
        model = json_format.Parse(metadata[METADATA], Model(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise InvalidInputError(f"the model's metadata: {error}") from None
    for field in (
        "name",
        "version",
        "job",
        "bundled",
        "request_id",
        "imported",
    ):  # the registry gives these
        model.ClearField(field)
    return model


def check_description(model: Model, spec: EnvironmentSpec) -> None:
    """Refuses metadata that contradicts itself, or `spec`, which is its environment's."""
    grid = grid_of(model)
    gauges = {name for name, kind in model.concept_kinds.items() if kind == "gauge"}
    pixels, looks = model.landmarks.pixels, model.landmarks.looks
    sound = {
        "actions": tuple(model.actions) == spec.actions,
        "actionLabels": len(model.action_labels) in (0, len(spec.actions)),
        "concepts": 0 < len(set(model.concepts)) == len(model.concepts) <= MAX_CONCEPTS,
        "anchor": model.anchor in ("", *model.concepts),
        "fullAreas": gauges == set(model.full_areas) <= set(model.concepts)
        and all(area > 0 for area in model.full_areas.values()),
        "landmarks": all(0 <= pixel < grid.height * grid.width for pixel in pixels)
        and (not pixels or {len(look) for look in looks} == {3 * len(pixels)})
        and 0 <= model.landmarks.lasting < max(len(pixels), 1),
        "usualVotes": len(model.usual_votes) in (0, len(model.concepts) * len(spec.actions)),
        "history": 0 < model.history <= MAX_HISTORY,
        "environment": model.environment.frame_skip >= (2 if model.environment.pool_frames else 1)
        and 0 <= model.environment.sticky_actions <= 1,
        "frame size": (grid.height, grid.width) == (spec.height, spec.width),
        "grid": grid.side in PATCH_SIZES
        and (model.rows, model.columns) == (grid.rows, grid.columns),
        "background": len(model.background) == 3 * grid.height,
    }
    for field, holds in sound.items():
        if not holds:
            raise InvalidInputError(f"the model's metadata is wrong in its {field}")
