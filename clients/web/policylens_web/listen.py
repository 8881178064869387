"""Puts the console on a port of this machine."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from werkzeug.serving import BaseWSGIServer, make_server

from policylens import Client
from policylens_web.app import create_app
from policylens_web.state import Console

HOST = "127.0.0.1"


@contextmanager
def listening(client: Client, port: int, samples: Path) -> Iterator[tuple[BaseWSGIServer, str]]:
    """A server to run, and the address to open. `samples` is a folder of traces to offer."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # its log of requests has the token
    token = secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((HOST, port))  # Werkzeug would exit if this failed
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise OSError(
            f"cannot listen on {HOST}:{port}: {cause}; choose another with --port"
        ) from None
    with listener, closing(Console(client, samples)) as state:
        port = listener.getsockname()[1]
        app = create_app(state, token, port)
        with make_server(HOST, port, app, threaded=True, fd=listener.fileno()) as server:
            yield server, f"http://{HOST}:{port}/?token={token}"
