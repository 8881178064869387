"""Builds the agent that a config names."""

from collections.abc import Callable

import safetensors.torch
from torch import Tensor

from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.sct.networks.agent import Agent
from policylens_server.sct.networks.cnn import CnnAgent
from policylens_server.sct.networks.paper import PaperAgent
from policylens_server.sct.networks.sparse import SparseAgent
from policylens_server.sct.networks.unguided import UnguidedAgent

ARCHITECTURES: dict[str, Callable[[GameConfig, EnvironmentSpec], Agent]] = {
    "sparse": SparseAgent,
    "unguided": UnguidedAgent,
    "paper": PaperAgent,
    "cnn": CnnAgent,
}


def build_agent(config: GameConfig, spec: EnvironmentSpec) -> Agent:
    return ARCHITECTURES[config.network.architecture](config, spec)


def load_agent(config: GameConfig, spec: EnvironmentSpec, weights: bytes) -> Agent:
    """The agent in a model's safetensors."""
    agent = build_agent(config, spec)
    agent.load_state_dict(section(safetensors.torch.load(weights), "agent"))
    return agent.eval()


def section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {key[len(prefix) :]: value for key, value in tensors.items() if key.startswith(prefix)}
