"""A port that the workers of one server share, and that no other server gets a part of."""

import ctypes
import logging
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from policylens_server.errors import PreconditionError
from policylens_server.rpc.listener import join

log = logging.getLogger(__name__)
# From Linux's socket.h and filter.h.
SO_ATTACH_REUSEPORT_CBPF = 51
LOAD, MODULO, RETURN, RANDOM = 0x20, 0x94, 0x16, 0xFFFFF038


def reserve(host: str, port: int) -> socket.socket:
    """Refuses a port that is in use. Until it is closed, only sockets that share can join it."""
    try:
        family, *_, address = socket.getaddrinfo(host, port)[0]
        reservation = socket.create_server(address, family=family)
    except OSError:
        place = join(host, port)
        raise PreconditionError(f"cannot listen on {place}: is the port in use?") from None
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return reservation


def keep_for_first(workers: int, port: int) -> None:
    """Has the kernel deal connections only to the sockets that listen on the port by now.

    Any gRPC server of the same user can bind a shared port, and by default does so in silence.
    """
    if sys.platform != "linux":
        return
    steps = [(LOAD, RANDOM), (MODULO, workers), (RETURN, 0)]  # gives the index of a socket
    code = ctypes.create_string_buffer(b"".join(struct.pack("HxxI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    for listener in _own_listeners(port):
        try:
            listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program)
        except OSError as error:
            log.warning("this kernel cannot keep other servers off port %d: %s", port, error)


def _own_listeners(port: int) -> Iterator[socket.socket]:
    """gRPC does not give out its sockets, so they are found among the open files."""
    for path in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # it has been closed meanwhile
            if not path.is_socket():
                continue
            with socket.socket(fileno=os.dup(int(path.name))) as one:
                listens = one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if listens and one.family != socket.AF_UNIX and one.getsockname()[1] == port:
                    yield one
