"""Saves the steps of a Recorder that is never closed, however its process ends."""

import multiprocessing
import multiprocessing.util
import os
import signal
import socket
import threading
import weakref

from policylens._step_log import StepLog

_logs: weakref.WeakKeyDictionary[StepLog, int] = weakref.WeakKeyDictionary()  # with their process


def save_after(recorder: object, log: StepLog) -> None:
    """Save `log` when `recorder` is dropped or the process ends."""
    for earlier in list(_logs):
        if earlier.file.path == log.file.path and not log.file.appends:
            earlier.superseded = True
    # Unlike atexit, this also runs in a worker process, and not in a fork of its own process.
    multiprocessing.util.Finalize(recorder, _save, [log], exitpriority=0)
    _logs[log] = os.getpid()
    # A vector environment that is left open terminates its workers.
    if (
        multiprocessing.current_process().daemon
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        # The handler is needed too, since asyncio may take the wakeup descriptor over.
        signal.signal(signal.SIGTERM, _on_sigterm)
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.detach())
        threading.Thread(target=_watch, args=[signals], daemon=True).start()


def _on_sigterm(*_: object) -> None:
    # In a thread, so that a save which the signal interrupts can finish.
    threading.Thread(target=_end, daemon=False).start()


def _watch(signals: socket.socket) -> None:
    """Python runs no handler for a signal that comes just before the main thread blocks."""
    while number := signals.recv(1):
        if number[0] == signal.SIGTERM and signal.getsignal(signal.SIGTERM) is _on_sigterm:
            _end()


def _save(log: StepLog) -> None:
    """A notebook's cell that is run again must not mix the last run's steps with the new ones."""
    log.save(apart=log.superseded)


def _end() -> None:
    try:
        for log, process in list(_logs.items()):
            if process == os.getpid():
                _save(log)
    finally:
        os._exit(128 + signal.SIGTERM)
