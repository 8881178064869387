"""Functions that tests run in a child process."""

import os
import threading
import time
from pathlib import Path


def count_rivals(folder):
    mark = Path(folder.decode(), str(os.getpid()))
    mark.touch()
    time.sleep(0.3)
    count = len(list(mark.parent.iterdir()))
    mark.unlink()
    return bytes([count])


def never_end(request, traces, progress):
    progress(0.5, f"process {os.getpid()}")
    threading.Event().wait()


def fill_memory(request, traces, progress):
    return bytearray(2**40)


def crash(request, traces, progress):
    os.abort()
