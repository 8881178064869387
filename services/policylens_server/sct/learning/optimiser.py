"""Adam, with gradients averaged over the processes of a run."""

from collections.abc import Iterable

import torch
from torch import Tensor, distributed, nn

from policylens_server.errors import PreconditionError


class Optimiser:
    def __init__(self, name: str, parameters: Iterable[nn.Parameter], max_norm: float) -> None:
        self.name, self.parameters, self.max_norm = name, list(parameters), max_norm
        # Gradients are views of one buffer, so that averaging and clipping are one call each.
        sizes = [parameter.numel() for parameter in self.parameters]
        self.gradients = self.parameters[0].new_zeros(sum(sizes))
        for parameter, gradient in zip(self.parameters, self.gradients.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self.adam = torch.optim.Adam(self.parameters, eps=1e-5, fused=True)

    def step(self, losses: Iterable[Tensor], rate: float) -> None:
        """Descends on the sum of `losses`, holding one's graph at a time."""
        self.gradients.zero_()
        for loss in losses:
            loss.backward()
        if distributed.is_initialized():
            distributed.all_reduce(self.gradients)
            self.gradients /= distributed.get_world_size()
        norm = self.gradients.norm()
        if not norm.isfinite():
            raise PreconditionError(
                f"training diverged: the gradient of the {self.name} loss is {float(norm)}; "
                "try a lower learning_rate"
            )
        self.gradients *= (self.max_norm / (norm + 1e-6)).clamp(max=1)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{index}.{key}": tensor
            for index, moments in self.adam.state_dict()["state"].items()
            for key, tensor in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        whole = self.adam.state_dict()
        for name, tensor in state.items():
            index, key = name.split(".")
            whole["state"].setdefault(int(index), {})[key] = tensor
        self.adam.load_state_dict(whole)
