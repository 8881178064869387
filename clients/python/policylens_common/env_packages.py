"""The packages that may register Gymnasium environments. Only a setting ever names one."""

import importlib
import os
import sys
from pathlib import Path

from policylens_common.errors import invalid

VARIABLE = "POLICYLENS_ENV_PACKAGES"  # child processes inherit it


def is_atari(environment_id: str) -> bool:
    """Whether `environment_id` is one of ALE's, such as `ALE/Pong-v5`, which needs no package."""
    return environment_id.startswith("ALE/")


def allow_packages(listed: str) -> None:
    """Imports modules or `.py` files, with commas between them, here and in child processes."""
    names = [os.path.abspath(n) if n.endswith(".py") else n for n in _split(listed)]  # noqa: PTH100
    for name in names:
        _import(name)
    if names:
        os.environ[VARIABLE] = ",".join(dict.fromkeys([*_allowed(), *names]))


def import_packages() -> None:
    """Imports those that POLICYLENS_ENV_PACKAGES names."""
    for name in _allowed():
        _import(name)


def _allowed() -> list[str]:
    return _split(os.environ.get(VARIABLE, ""))


def _split(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _import(name: str) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would greet on stdout
    module, file = name, Path(name).resolve() if name.endswith(".py") else None
    if file:
        if not file.is_file():
            raise invalid(f"environment package {name}: there is no such file")
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        module = file.stem
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise invalid(
            f"environment package {name}: {error.name} is not installed; "
            "install it, or give the path of a .py file"
        ) from None
    except Exception as error:  # it is someone else's code, and may raise anything
        raise invalid(f"environment package {name}: importing it raised {error!r}") from None
    if file and Path(getattr(imported, "__file__", None) or "").resolve() != file:
        raise invalid(f"environment package {name}: another module is named {module}; rename it")
