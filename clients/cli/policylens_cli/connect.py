"""Gives a command its client: of the user's server, or of a private one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

import policylens

Server = Annotated[
    str | None,
    typer.Option(
        envvar="POLICYLENS_SERVER",
        metavar="HOST:PORT",
        help="The server to use. Without one, the command starts the services privately.",
    ),
]


def _allow(packages: list[str] | None) -> list[str]:
    if packages:
        from policylens_common.env_packages import allow_packages

        allow_packages(",".join(packages))
    return packages or []


# The option does its work as it is read, so a command only needs to list it.
EnvPackages = Annotated[
    list[str] | None,
    typer.Option(
        "--env-package",
        metavar="MODULE|FILE.py",
        callback=_allow,
        help="Import this, to register its Gymnasium environments. May be repeated.",
    ),
]


@contextmanager
def connect(
    server: str | None, *services: str, adopt_jobs: bool = False
) -> Iterator[policylens.Client]:
    """`services` are those that a private server must run, besides jobs and models."""
    with ExitStack() as stack:
        if not server:
            from policylens_server.serve import private_server
            from policylens_server.settings import load_settings

            server = stack.enter_context(private_server(load_settings(), services, adopt_jobs))
        yield stack.enter_context(policylens.Client(server))
