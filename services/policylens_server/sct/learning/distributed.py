"""Spreads one run over processes, on one machine or several, with torch.distributed."""

import socket
import time
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urlsplit

import torch
from torch import distributed

from policylens_server.errors import PreconditionError

PATIENCE = timedelta(minutes=10)
RETRY_SECONDS = 1


def lead(meeting: str, size: int, device: str) -> None:
    """Waits, as rank 0, for the others to join."""
    store = _store(meeting, leading=True)
    store.set("plan", f"{size} {device}")
    try:
        _start(store, 0, size, device)
    except distributed.DistStoreError:
        raise PreconditionError(
            f"only {1 + store.add('joined', 0)} of the run's {size} processes came to {meeting}"
        ) from None


def join(meeting: str) -> int:
    """Waits, however long it takes, for a run with room. Returns this process's rank."""
    while True:
        with suppress(OSError, distributed.DistError):  # no run yet, or it has just ended
            store = _store(meeting, leading=False)
            size, device = store.get("plan").decode().split()
            if (rank := store.add("joined", 1)) < int(size):
                break
        time.sleep(RETRY_SECONDS)
    _start(store, rank, int(size), device)
    return rank


def broadcast(data: bytes | None) -> bytes:
    """Rank 0's bytes, in every process. Torch's own call for this would pickle them."""
    length = torch.tensor(len(data or b""))
    distributed.broadcast(length, 0)
    if not length:
        return b""
    buffer = bytearray(data or int(length))
    distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
    return bytes(buffer)


def check_gpus(processes: int) -> None:
    """Each of this machine's processes needs a GPU of its own, since NCCL refuses to share one."""
    if (found := torch.cuda.device_count()) < processes:
        raise PreconditionError(
            f"device cuda needs a GPU for each of the {processes} process(es) on this machine, "
            f"but torch finds {found or 'no GPU'}"
        )


def _store(meeting: str, leading: bool) -> distributed.Store:
    place = urlsplit(meeting)
    if place.scheme == "file":
        return distributed.FileStore(meeting.removeprefix("file://"), -1)
    address = place.hostname or "", place.port or 29500
    if leading:
        return distributed.TCPStore(
            *address,
            None,
            True,
            PATIENCE,
            wait_for_workers=False,
            master_listen_fd=_listen(address),
        )
    socket.create_connection(address, 5).close()  # torch would fill the log with its retries
    return distributed.TCPStore(*address, None, False, PATIENCE)


def _listen(address: tuple[str, int]) -> int:
    """Left to itself, torch listens on every interface, and whoever connects can join."""
    try:
        return socket.create_server(address).detach()
    except OSError as error:
        raise PreconditionError(f"cannot listen at training_meeting: {error.strerror}") from None


def _start(store: distributed.Store, rank: int, size: int, device: str) -> None:
    if device == "cuda":  # before NCCL starts, whose own errors name no cause
        here = store.add(f"processes on {socket.gethostname()}", 1)
        check_gpus(here)
        torch.cuda.set_device(here - 1)
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(
        backend, timeout=PATIENCE, world_size=size, rank=rank, store=store
    )
