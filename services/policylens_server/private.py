"""The process behind `policylens.local()`. It serves until SIGTERM, or until its parent has gone.

It imports nothing heavy before it can say which package is missing.
"""

import json
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

from policylens_server.errors import RefusedError

POLL_SECONDS = 0.05


def main(pipe: int, parent: int, store: str) -> None:
    """Writes one line of JSON to `pipe`: the `address`, or an `error`."""
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    with ExitStack() as stack:
        with suppress(BrokenPipeError), os.fdopen(pipe, "w") as answer:
            try:
                print(json.dumps({"address": _start(store, stack)}), file=answer)
            except ModuleNotFoundError as error:
                missing = f'{error.name} is not installed: pip install "policylens[cpu]"'
                print(json.dumps({"error": missing}), file=answer)
            except RefusedError as error:
                print(json.dumps({"error": str(error)}), file=answer)
        while not signals and os.getppid() == parent:
            time.sleep(POLL_SECONDS)
    os._exit(0)  # Python would wait for the threads of calls that were cut off


def _start(store: str, stack: ExitStack) -> str:
    from policylens_server.scratch import scratch_folder, sweep_scratch
    from policylens_server.serve import private_server
    from policylens_server.settings import load_settings

    sweep_scratch()
    folder = stack.enter_context(scratch_folder())
    settings = load_settings(store=store or str(folder / "store"))
    address = stack.enter_context(private_server(settings))
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)  # so that cut-off work leaves nothing
    return address


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
