"""Says in one line why a command failed."""

import policylens

EXTRAS = {  # by module
    **dict.fromkeys(["ale_py", "gymnasium", "PIL"], "atari"),
    **dict.fromkeys(["flask", "werkzeug"], "ui"),
}


class CommandError(Exception):
    """A refusal by the command itself, with its cause."""


def describe_failure(error: Exception) -> str:
    if isinstance(error, CommandError | policylens.PolicyLensError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        extra = EXTRAS.get(module, "cpu")
        return f'this needs {module}, which is not installed: pip install "policylens[{extra}]"'
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)

    from policylens_server.errors import RefusedError  # from a server that would not start

    if isinstance(error, RefusedError):
        return str(error)
    return f"unexpected {error!r}; set POLICYLENS_TRACEBACK=1 to see where"
