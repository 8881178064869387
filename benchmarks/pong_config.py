"""The config that the training benchmarks start from: a fixed one, so their figures compare."""

from policylens_server.configs.library import parse_config
from policylens_server.models.contract import CONFIG
from policylens_server.models.registry import bundled_models

PONG = parse_config(bundled_models().read("pong@2", CONFIG).decode())
