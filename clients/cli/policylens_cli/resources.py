"""`list`, `show` and `delete`, for each kind of stored resource."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.output import Json, as_dict, note, print_table

if TYPE_CHECKING:
    from policylens import Client


def resource_commands(
    noun: str,
    services: Sequence[str],
    listing: Callable[[Client], Sequence[Any]],
    get: Callable[[Client, str], Any],
    delete: Callable[[Client, str], None],
    columns: dict[str, Callable[[Any], object]],
) -> typer.Typer:
    """`listing` and `get` give protobuf messages, and `columns` makes a table of them."""
    group = typer.Typer(no_args_is_help=True)

    @group.command("list", help=f"List every {noun}.")
    def list_all(as_json: Json = False, server: Server = None) -> None:
        with connect(server, *services) as client:
            found = listing(client)
        if as_json:
            print(json.dumps([as_dict(item) for item in found], indent=2))
        else:
            print_table(
                list(columns), ([cell(item) for cell in columns.values()] for item in found)
            )

    @group.command("show", help=f"Print one {noun} as JSON.")
    def show(name: str, server: Server = None) -> None:
        with connect(server, *services) as client:
            print(json.dumps(as_dict(get(client, name)), indent=2))

    @group.command("delete", help=f"Delete each {noun} named.")
    def delete_each(names: list[str], server: Server = None) -> None:
        with connect(server, *services) as client:
            for name in names:
                delete(client, name)
                note(f"deleted {name}")

    return group


def created(resource: Any) -> str:
    return f"{resource.create_time.ToDatetime():%Y-%m-%d %H:%M} UTC"
