"""Spreads one run over processes, on one machine or several, with torch.distributed."""

from datetime import timedelta
from urllib.parse import urlsplit

import torch
from torch import distributed

from policylens_server.errors import PreconditionError

PATIENCE = timedelta(minutes=10)


def gather(meeting: str, size: int, device: str) -> None:
    """Waits, as rank 0, for the others to join."""
    store = _store(meeting, leading=True)
    store.set("plan", f"{size} {device}")
    _start(store, 0, size, device)


def join(meeting: str) -> int:
    """Returns this process's rank."""
    store = _store(meeting, leading=False)
    size, device = store.get("plan").decode().split()
    rank = store.add("joined", 1)
    if rank >= int(size):
        raise PreconditionError(f"the run at {meeting} has all of its {size} processes")
    _start(store, rank, int(size), device)
    return rank


def share(data: bytes | None) -> bytes:
    """Rank 0's bytes, in every process. Torch's own call for this would pickle them."""
    length = torch.tensor(len(data or b""))
    distributed.broadcast(length, 0)
    if not length:
        return b""
    buffer = bytearray(data or int(length))
    distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
    return bytes(buffer)


def take_device(device: str, rank: int) -> None:
    if device == "cuda":
        if not torch.cuda.is_available():
            raise PreconditionError("the config asks for device cuda, but torch finds no GPU")
        torch.cuda.set_device(rank % torch.cuda.device_count())


def _store(meeting: str, leading: bool) -> distributed.Store:
    place = urlsplit(meeting)
    if place.scheme == "file":
        return distributed.FileStore(meeting.removeprefix("file://"), -1)
    return distributed.TCPStore(
        place.hostname or "", place.port or 29500, None, leading, PATIENCE, wait_for_workers=False
    )


def _start(store: distributed.Store, rank: int, size: int, device: str) -> None:
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(
        backend, timeout=PATIENCE, world_size=size, rank=rank, store=store
    )
