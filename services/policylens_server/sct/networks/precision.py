"""Half precision for the wide layers in training. Geometry and exported models never use it."""

import torch
from torch import nn

# Where the processor lacks the instructions, bfloat16 is emulated and slower than float32.
_CPU_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fastest_float(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if device.type == "cpu" and _CPU_HAS_BFLOAT16 else torch.float32


def mixed_precision(module: nn.Module, device: torch.device) -> torch.autocast:
    enabled = module.training and fastest_float(device) == torch.bfloat16
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)
