"""Reads configs: the built-in ones, and users' own."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from policylens_server.errors import InvalidInputError, NotFoundError
from policylens_server.games.config import GameConfig
from policylens_server.games.environments import describe

CONFIGS = Path(__file__).parent / "configs"
GAMES = sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def built_in(game: str) -> GameConfig:
    """Takes `space-invaders`, `SpaceInvaders` and `ALE/SpaceInvaders-v5` alike."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower().removeprefix("ale/").removesuffix("-v5")))

    for name in GAMES:
        if plain(name) == plain(game):
            return parse_config((CONFIGS / f"{name}.yaml").read_text())
    raise NotFoundError(
        f"there is no built-in game {game[:80]!r}: use a YAML config, or one of {', '.join(GAMES)}"
    )


def parse_config(text: str) -> GameConfig:
    try:
        settings = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InvalidInputError(f"config: {error}") from None
    return check_config(settings)


def check_config(settings: Any) -> GameConfig:
    try:
        config = GameConfig.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        cause = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        raise InvalidInputError(
            f"config: {place}: {cause}" if place else f"config: {cause}"
        ) from None
    describe(config.environment.id)
    return config


def config_text(config: GameConfig) -> str:
    """With every default spelled out, so that it means the same in later releases."""
    settings = config.model_dump(mode="json", exclude_none=True)
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
