"""A client with services of its own, in a child process that ends when the client does."""

import json
import os
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib import resources
from pathlib import Path

import grpc

from policylens._client import Client
from policylens._connection import FilePath
from policylens_common.errors import PolicyLensError, invalid

STOP_SECONDS = 20  # a training job stores a checkpoint first


class LocalClient(Client):
    """What `policylens.local` gives. `close` ends its services."""

    _private = True

    def __init__(self, store: str, timeout: float | None) -> None:
        process, address = _start(store)
        super().__init__(address, api_key="", timeout=timeout)
        self._temporary = not store
        # Streams hold the channel, and so keep the services alive when the client is dropped.
        self._stop = weakref.finalize(self.channel, _hang_up, self._raw_channel, process)

    def __repr__(self) -> str:
        return f"<Client with private services{', closed' * self._closed}>"

    def close(self) -> None:
        """Ends the services, and removes a temporary store. Reports can still be shown and saved.

        Example:
            >>> lens.close()
        """
        try:
            super().close()
        finally:
            self._stop()


def local(store: FilePath | None = None, *, timeout: float | None = 0) -> Client:
    """A `Client` with private services, so that no server is needed. It needs the `cpu` extra.

    They listen on a socket that only you can open. They end when the client is closed or dropped,
    or when this program ends, even if it is killed.

    Args:
        store: A folder in which models, traces and reports are kept for next time. The command's
            is `~/.policylens`. By default POLICYLENS_STORE, or else a temporary folder that goes
            with the services. Training needs one that lasts.
        timeout: As for `Client`, but by default there is no limit.

    Example:
        >>> with policylens.local() as lens:
        ...     graph = lens.summarize(policylens.sample("mountaincar-ppo.csv"))
    """
    given = os.fspath(store or os.environ.get("POLICYLENS_STORE", ""))
    return LocalClient(
        given if "://" in given else given and str(Path(given).expanduser()), timeout
    )


def sample(name: str) -> Path:
    """The path of a sample trace, policy or predicate spec that comes with the package.

    Args:
        name: Such as `lunarlander-ppo.csv`. For any other, the error lists them all.

    Example:
        >>> frame = pandas.read_csv(policylens.sample("lunarlander-ppo.csv"))
    """
    folder = Path(str(resources.files("policylens_cli") / "samples"))
    names = sorted(path.name for path in folder.iterdir())
    if name not in names:
        raise invalid(f"there is no sample {name!r}; there are {', '.join(names)}")
    return folder / name


def _start(store: str) -> tuple[subprocess.Popen[bytes], str]:
    """The services' process, and their address."""
    reading, writing = os.pipe()  # not its stdout, on which an environment's package may print
    command = [sys.executable, "-P", "-m", "policylens_server.private"]
    with os.fdopen(reading) as pipe:
        with os.fdopen(writing, "w"):
            process = subprocess.Popen(
                [*command, str(writing), str(os.getpid()), store],
                stdin=subprocess.DEVNULL,
                pass_fds=[writing],
                env={"GRPC_VERBOSITY": "NONE"} | os.environ,
                start_new_session=True,  # an interrupt stops a call, and leaves the services
            )
        try:
            answer = json.loads(pipe.readline() or '{"error": "their process ended"}')
            if "error" in answer:
                cause = f"the private services cannot start: {answer['error']}"
                raise PolicyLensError(grpc.StatusCode.FAILED_PRECONDITION, cause)
        except BaseException:
            _stop(process)
            raise
    return process, answer["address"]


def _hang_up(channel: grpc.Channel, process: subprocess.Popen[bytes]) -> None:
    channel.close()  # or gRPC prints that the server went away
    _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    process.kill()
    process.wait()
