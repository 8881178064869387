"""`policylens predicates` and `specs`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, as_dict, note, print_table
from policylens_cli.resources import resource_commands
from policylens_cli.trace_options import Column, TraceArgument, parse_columns

if TYPE_CHECKING:
    from policylens.v1.summary_pb2 import SpecReport

app = typer.Typer()


@app.command()
def predicates(
    trace: TraceArgument,
    check: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Instead, say how well this spec fits.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new file for the starter spec.")] = None,
    column: Column = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Write a starter predicate spec for a trace, or check a spec against it."""
    if out and check:
        raise CommandError("--check prints its findings, and takes no --out")
    if out and out.exists():
        raise CommandError(f"{out} exists, and may hold your edits; choose another name")
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        if check:
            report = client.check_predicates(trace, check, columns)
            return print(json.dumps(as_dict(report), indent=2)) if as_json else _print_fit(report)
        starter = client.suggest_predicates(trace, columns)
    text = json.dumps(as_dict(starter.spec), indent=2) + "\n" if as_json else starter.yaml
    if not out:
        return print(text, end="")
    out.write_text(text, encoding="utf-8")
    return note(f"wrote {out}")


def _print_fit(report: SpecReport) -> None:
    rows = []
    for group in report.groups:
        for predicate in group.predicates:
            remark = "" if predicate.step_count else "never true"
            rows.append((group.name, predicate.text, f"{predicate.step_count:,}", remark))
        if group.uncovered_count:
            places = "; ".join(f"episode {s.episode}, step {s.step}" for s in group.uncovered_steps)
            rows.append(
                (group.name, "(none)", f"{group.uncovered_count:,}", f"uncovered: {places}")
            )
        if group.overlap_count:
            remark = "a group's predicates should not overlap"
            rows.append((group.name, "(several)", f"{group.overlap_count:,}", remark))
    print_table(["GROUP", "PREDICATE", f"OF {report.step_count:,} STEPS", ""], rows)


specs = resource_commands(
    "predicate spec",
    services=["summarizer"],
    listing=lambda client: client.list_predicates(),
    get=lambda client, name: client.get_predicates(name),
    delete=lambda client, name: client.delete_predicates(name),
    columns={
        "NAME": lambda spec: spec.name,
        "PREDICATES": lambda spec: sum(len(group.predicates) for group in spec.groups),
        "GROUPS": lambda spec: ", ".join(group.name for group in spec.groups),
    },
)
app.add_typer(specs, name="specs", help="Store and list predicate specs.")


@specs.command()
def upload(
    path: Path,
    name: Annotated[str | None, typer.Option(help="The file's name by default.")] = None,
    server: Server = None,
) -> None:
    """Store a predicate spec, and print the name to give to --predicates."""
    with connect(server, "summarizer") as client:
        print(client.store_predicates(path, name or path.stem.lower()).name)
