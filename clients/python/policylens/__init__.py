"""The PolicyLens client."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policylens._aio import AsyncClient as AsyncClient
    from policylens._check import Check as Check
    from policylens._client import Client as Client
    from policylens._comparison import Comparison as Comparison
    from policylens._diagnosis import Diagnosis as Diagnosis
    from policylens._explanation import Explanation as Explanation
    from policylens._explanations import Explanations as Explanations
    from policylens._local import local as local
    from policylens._local import sample as sample
    from policylens._reliance import Reliance as Reliance
    from policylens._summary import Summary as Summary
    from policylens.recorder import Recorder as Recorder
    from policylens_common.errors import PolicyLensError as PolicyLensError

__version__ = "0.3.0"

# Imported on first use: the command's help needs none of them, and Recorder needs an extra.
_MODULES = {
    "AsyncClient": "policylens._aio",
    "Check": "policylens._check",
    "Client": "policylens._client",
    "Comparison": "policylens._comparison",
    "Diagnosis": "policylens._diagnosis",
    "Explanation": "policylens._explanation",
    "Explanations": "policylens._explanations",
    "PolicyLensError": "policylens_common.errors",
    "Recorder": "policylens.recorder",
    "Reliance": "policylens._reliance",
    "Summary": "policylens._summary",
    "local": "policylens._local",
    "sample": "policylens._local",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'policylens' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
