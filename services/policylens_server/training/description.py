"""What a model says of itself, in its manifest and in its ONNX metadata."""

import yaml

from policylens.v1.models_pb2 import Environment, Model
from policylens_server.games.config import GameConfig
from policylens_server.games.environments import describe
from policylens_server.games.patches import SIDE, Grid, Pixels


def describe_model(config: GameConfig, history: int, keep: int, background: Pixels) -> Model:
    game = describe(config.environment.id)
    grid = Grid(game.height)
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
        predicates=yaml.safe_dump(config.predicates, sort_keys=False) if config.predicates else "",
    )
