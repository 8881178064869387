"""What the commands that read a trace have in common."""

from typing import Annotated, Any

import typer

from policylens_cli.failures import CommandError

TraceArgument = Annotated[
    str, typer.Argument(metavar="TRACE", help="A file of steps, a data set's folder, or traces/ID.")
]
Predicates = Annotated[
    str | None,
    typer.Option(metavar="SPEC", help="Your words for states: a YAML file or predicateSpecs/NAME."),
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Which column is what, such as action=move, features=x,y, ignore=time, "
        "categorical=room or action_ranges=5. May be repeated.",
    ),
]


def parse_columns(options: list[str] | None) -> dict[str, Any]:
    import csv

    from policylens.v1.summarizer_pb2 import TraceColumns

    fields = {one.name: one for one in TraceColumns.DESCRIPTOR.fields if not one.message_type}
    columns: dict[str, Any] = {}
    for option in options or ():
        role, _, value = option.partition("=")
        role = role.strip().replace("-", "_")
        if role not in fields or not value:
            roles = ", ".join(fields)
            raise CommandError(f"--column takes ROLE=NAME, not {option!r}; the roles are {roles}")
        if fields[role].is_repeated:
            columns.setdefault(role, []).extend(*csv.reader([value], skipinitialspace=True))
        elif role in columns:
            raise CommandError(f"--column gives {role} twice")
        elif role != "action_ranges":
            columns[role] = value
        elif value.isdecimal() and len(value) < 9:
            columns[role] = int(value)
        else:
            raise CommandError(f"--column action_ranges takes a count, not {value!r}")
    return columns
