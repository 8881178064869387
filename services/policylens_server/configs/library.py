"""Reads configs: the built-in ones, and users' own."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from policylens_server.analysis.spec import spec_document, spec_in_yaml
from policylens_server.configs.schema import GameConfig, Rule
from policylens_server.errors import InvalidInputError, LimitError, NotFoundError

CONFIGS = Path(__file__).parent / "games"
GAMES = sorted(path.stem for path in CONFIGS.glob("*.yaml"))
MAX_LENGTH = 2**18
DISCOVERY_STEPS = 1_500_000  # of a run whose concepts are found


def built_in_name(game: str) -> str | None:
    """Takes `space-invaders`, `SpaceInvaders` and `ALE/SpaceInvaders-v5` alike."""
    from policylens_common.environments import game_key  # slow to import

    return next((name for name in GAMES if game_key(name) == game_key(game)), None)


def built_in(game: str) -> GameConfig:
    if name := built_in_name(game):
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
    return check_config(read_settings(text))


def read_settings(text: str) -> dict[str, Any]:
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
    if settings.get("predicates"):  # read from the text, so that an error names the right line
        settings["predicates"] = spec_document(spec_in_yaml(text, "predicates"))
    return settings


def check_partial(partial: dict[str, Any]) -> GameConfig:
    """Checks a config whose concepts are yet to be found, by giving it a stand-in for them."""
    stand_ins = {"concepts": [{"name": "unknown"}], "anchor": "unknown"}
    config = check_config({"steps": DISCOVERY_STEPS} | partial | stand_ins)
    if "anchor" in partial or (config.predicates and config.predicates.groups):
        raise InvalidInputError("config: `anchor` and `predicates.groups` need `concepts`")
    return config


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
    return settings_text(config.model_dump(mode="json", exclude_none=True))


def short_text(config: GameConfig) -> str:
    """With only the settings that were given, for people to read and change."""
    return settings_text(config.model_dump(mode="json", exclude_unset=True, exclude_none=True))


def settings_text(settings: dict[str, Any]) -> str:
    return yaml.dump(
        settings,
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=2**16,  # a rule or a predicate stays on one line
    )


class _Dumper(yaml.SafeDumper):
    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> yaml.MappingNode:
        """A rule goes on one line."""
        is_rule = mapping.keys() <= Rule.model_fields.keys()
        return super().represent_mapping(tag, mapping, is_rule or flow_style)
