"""Muon (Jordan et al., 2024): momentum, with each matrix's step made nearly orthogonal.

`torch.optim.Muon` always multiplies in bfloat16, which is many times slower where it is emulated.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from policylens_server.sct.networks.precision import fastest_float

MOMENTUM = 0.9
QUINTIC = 3.4445, -4.7750, 2.0315  # the paper's
ADAM_RMS = 0.2  # of a usual step of Adam, so that one learning rate serves both (Liu et al., 2025)


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[nn.Parameter]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if not (state := self.state[matrix]):
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - MOMENTUM)
            ahead = matrix.grad.lerp(momentum, MOMENTUM)  # Nesterov's
            rate = group["lr"] * (ADAM_RMS * max(matrix.shape) ** 0.5)
            matrix.add_(_orthogonalised(ahead.to(fastest_float(matrix.device))), alpha=-rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """By five Newton-Schulz steps, which bring all but the least singular values near to 1."""
    if matrix.shape[0] > matrix.shape[1]:  # the Gram matrix of the shorter side costs less
        return _orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
