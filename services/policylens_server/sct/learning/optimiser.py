"""Adam or Muon, with gradients averaged over the processes of a run."""

import re
from collections.abc import Iterable

from torch import Tensor, distributed, nn, optim

from policylens_server.errors import PreconditionError
from policylens_server.sct.learning.muon import Muon


class Optimiser:
    def __init__(
        self, name: str, parameters: Iterable[nn.Parameter], max_norm: float, muon: bool = False
    ) -> None:
        """Muon is for hidden layers' matrices, so the rest stay with Adam."""
        self.name, self.parameters, self.max_norm = name, list(parameters), max_norm
        # Gradients are views of one buffer, so that averaging and clipping are one call each.
        sizes = [parameter.numel() for parameter in self.parameters]
        self.gradients = self.parameters[0].new_zeros(sum(sizes))
        for parameter, gradient in zip(self.parameters, self.gradients.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)

        matrices = [one for one in self.parameters if muon and _is_matrix(one)]
        rest = [one for one in self.parameters if not (muon and _is_matrix(one))]
        # Each is under the prefix of its tensors in a checkpoint.
        self.methods: dict[str, optim.Optimizer] = {"": optim.Adam(rest, eps=1e-5, fused=True)}
        if matrices:
            self.methods["muon/"] = Muon(matrices)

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
        for method in self.methods.values():
            method.param_groups[0]["lr"] = rate
            method.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{prefix}{index}.{key}": tensor
            for prefix, method in self.methods.items()
            for index, moments in method.state_dict()["state"].items()
            for key, tensor in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for prefix, method in self.methods.items():
            whole = method.state_dict()
            for name, tensor in state.items():
                if found := re.fullmatch(rf"{prefix}(\d+)\.(\w+)", name):
                    whole["state"].setdefault(int(found[1]), {})[found[2]] = tensor
            method.load_state_dict(whole)


def _is_matrix(parameter: nn.Parameter) -> bool:
    return parameter.ndim == 2 and min(parameter.shape) > 1
