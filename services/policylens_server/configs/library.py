"""Reads configs: the built-in ones, and users' own."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from policylens_server.configs.schema import GameConfig
from policylens_server.errors import InvalidInputError, LimitError, NotFoundError

CONFIGS = Path(__file__).parent / "games"
GAMES = sorted(path.stem for path in CONFIGS.glob("*.yaml"))
MAX_LENGTH = 2**18


def built_in(game: str) -> GameConfig:
    """Takes `space-invaders`, `SpaceInvaders` and `ALE/SpaceInvaders-v5` alike."""
    from policylens.atari import game_key  # slow to import

    for name in GAMES:
        if game_key(name) == game_key(game):
            return parse_config((CONFIGS / f"{name}.yaml").read_text())
    raise NotFoundError(
        f"there is no built-in game {game[:80]!r}: use a YAML config, or one of {', '.join(GAMES)}"
    )


class _Loader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuses a repeated key, where YAML lets the last win. Merges (`<<`) are left undone,
        and so refused, since a few lines of them can grow without bound."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is set twice", key.start_mark
                    )
                seen.add(key.value)


def parse_config(text: str) -> GameConfig:
    if len(text) > MAX_LENGTH:
        raise LimitError(f"config: it has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    try:
        settings = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidInputError(f"config: {line}{error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InvalidInputError("config: it is not YAML text, or is nested too deeply") from None
    if not isinstance(settings, dict):
        raise InvalidInputError("config: expected settings such as `environment:` and `concepts:`")
    return check_config(settings)


def check_config(settings: Any) -> GameConfig:
    try:
        config = GameConfig.model_validate(settings)
    except ValidationError as error:
        # A misspelt name also leaves the right one missing, but is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        place = ".".join(map(str, problem["loc"]))
        cause = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        cause = cause.removeprefix("Value error, ")
        raise InvalidInputError(
            f"config: {place}: {cause}" if place else f"config: {cause}"
        ) from None
    return config


def config_text(config: GameConfig) -> str:
    """With every default spelled out, so that it means the same in later releases."""
    settings = config.model_dump(mode="json", exclude_none=True)
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
