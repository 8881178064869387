"""Jacobian saliency (Zahavy et al., 2016) for an audit. It runs in a child process."""

import torch
from torch import Tensor

from policylens.v1.models_pb2 import Model
from policylens_server import npz
from policylens_server.configs.library import parse_config
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.sct.networks.agent import Agent
from policylens_server.sct.networks.architectures import load_agent


def saliency(agent: Agent, frames: Tensor) -> Tensor:
    """[patches]: the size of the best logit's gradient, over each patch of a history."""
    pixels = frames[None].float().requires_grad_()
    (gradient,) = torch.autograd.grad(agent.explain(pixels).logits.max(), pixels)
    by_pixel = gradient.abs().sum((1, 4))
    return torch.nn.functional.avg_pool2d(by_pixel, agent.grid.side, ceil_mode=True).flatten()


def answer(request: bytes) -> bytes:
    """The maps that `explain.audit.saliency.from_jacobian` asks for."""
    torch.set_num_threads(1)
    given = npz.unpack(request)
    model, config, weights = (given[name].tobytes() for name in ("model", "config", "weights"))
    spec = EnvironmentSpec.of(Model.FromString(model))
    agent = load_agent(parse_config(config.decode()), spec, weights)
    histories = torch.as_tensor(given["frames"])
    return b"".join(saliency(agent, frames).numpy().tobytes() for frames in histories)
