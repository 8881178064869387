"""What a model says of itself, in its manifest and in its ONNX metadata."""

import yaml

from policylens.patches import SIDE, Pixels
from policylens.v1.models_pb2 import Environment, Model
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.atari import describe


def spec_text(config: GameConfig) -> str:
    if config.predicates is None:
        return ""
    spec = config.predicates.model_dump(exclude_defaults=True)
    return yaml.safe_dump(
        spec, sort_keys=False, default_flow_style=None, allow_unicode=True, width=200
    )


def describe_model(config: GameConfig, history: int, keep: int, background: Pixels) -> Model:
    game = describe(config.environment.id)
    grid = config.grid
    return Model(
        environment=Environment(**config.environment.model_dump()),
        architecture=config.network.architecture,
        concepts=config.concept_names,
        anchor=config.anchor or "",
        actions=game.actions,
        history=history,
        frame_height=grid.height,
        frame_width=grid.width,
        patch_size=SIDE,
        rows=grid.rows,
        columns=grid.columns,
        keep=keep,
        background=background.tobytes(),
        predicates=spec_text(config),
        action_labels=config.predicates.actions if config.predicates else [],
    )
