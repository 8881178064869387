"""The PolicyLens client."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policylens.aio import AsyncClient as AsyncClient
    from policylens.client import Client as Client
    from policylens.diagnosis import Diagnosis as Diagnosis
    from policylens.errors import PolicyLensError as PolicyLensError
    from policylens.explanation import Explanation as Explanation
    from policylens.explanations import Explanations as Explanations
    from policylens.recorder import Recorder as Recorder
    from policylens.summary import Summary as Summary

# Imported on first use: the command's help needs none of them, and Recorder needs an extra.
_MODULES = {
    "AsyncClient": "aio",
    "Client": "client",
    "Diagnosis": "diagnosis",
    "Explanation": "explanation",
    "Explanations": "explanations",
    "PolicyLensError": "errors",
    "Recorder": "recorder",
    "Summary": "summary",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'policylens' has no attribute {name!r}")
    return getattr(importlib.import_module(f"policylens.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
