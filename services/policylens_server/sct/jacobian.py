"""Jacobian saliency (Zahavy et al., 2016) for an audit, as a filter: an npz in, floats out."""

import io
import sys

import numpy as np
import torch
from torch import Tensor

from policylens.patches import SIDE
from policylens_server.configs.library import parse_config
from policylens_server.sct.networks.agent import Agent
from policylens_server.sct.networks.architectures import load_agent


def saliency(agent: Agent, frames: Tensor) -> Tensor:
    """[patches]: the size of the best logit's gradient, over each patch of a history."""
    pixels = frames[None].float().requires_grad_()
    (gradient,) = torch.autograd.grad(agent.explain(pixels).logits.max(), pixels)
    by_pixel = gradient.abs().sum((1, 4))
    return torch.nn.functional.avg_pool2d(by_pixel, SIDE, ceil_mode=True).flatten()


if __name__ == "__main__":
    torch.set_num_threads(1)
    given = np.load(io.BytesIO(sys.stdin.buffer.read()))
    loaded = load_agent(
        parse_config(given["config"].tobytes().decode()), given["weights"].tobytes()
    )
    for history in torch.as_tensor(given["frames"]):
        sys.stdout.buffer.write(saliency(loaded, history).numpy().tobytes())
