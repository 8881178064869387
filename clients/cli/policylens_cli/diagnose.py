"""`policylens diagnose` and `diagnoses`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.output import Json, note
from policylens_cli.resources import created, resource_commands
from policylens_cli.summarize import check_outputs, wait_or_cancel
from policylens_cli.trace_options import Column, Predicates, TraceArgument, parse_columns

if TYPE_CHECKING:
    from policylens import Diagnosis
    from policylens._diagnosis import StepViews

app = typer.Typer()
Reports = Annotated[
    list[Path] | None,
    typer.Option("--out", metavar="FILE", help="A .html, .json or .txt file. May be repeated."),
]


@app.command()
def diagnose(
    trace: TraceArgument,
    failed: Annotated[
        str,
        typer.Option(
            metavar="EXPR",
            help="Which episodes failed, by their return, length, terminated and truncated, as in "
            "'return < 0'; or which steps, by their reward and lost_life. Picked by default.",
        ),
    ] = "",
    baseline: Annotated[
        str,
        typer.Option(
            metavar="COLUMN",
            help="What a baseline earned on each step. Episodes are judged against it.",
        ),
    ] = "",
    predicates: Predicates = None,
    model: Annotated[
        str, typer.Option(help="An imported policy, whose votes the page then shows.")
    ] = "",
    title: Annotated[str, typer.Option(help="The trace's name by default.")] = "",
    column: Column = None,
    out: Reports = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Find why an agent fails: where its failed episodes part from its good ones."""
    from policylens._report import REPORT_FORMATS
    from policylens.moments import views_of_frames, views_of_states

    check_outputs(out or [], [trace, predicates], REPORT_FORMATS)
    columns = parse_columns(column)
    page = any(path.suffix.lower() == ".html" for path in out or [])
    played = _is_played(trace)
    if played and not predicates and (words := Path(trace).with_name("predicates.yaml")).is_file():
        note(f"using the words in {words}")
        predicates = str(words)
    filmed = played and page and not model
    services = ["summarizer", "inference"] if filmed or model else ["summarizer"]
    with connect(server, *services) as client:
        if model:
            client.get_model(model)  # so that a wrong name is refused before any work
        job = client.start_diagnosis(
            trace,
            failed=failed,
            baseline=baseline,
            predicates=predicates,
            columns=columns,
            title=title,
        )
        diagnosis = client.get_diagnosis(wait_or_cancel(client, job))
        views: StepViews = {}
        if filmed:
            views = views_of_frames(client, diagnosis, trace)
        elif page and model:
            views = views_of_states(client, diagnosis, model)
        _write(diagnosis, out or [], as_json, views)


diagnoses = resource_commands(
    "diagnosis",
    services=["summarizer"],
    listing=lambda client: client.list_diagnoses(),
    get=lambda client, name: client.get_diagnosis(name).message,
    delete=lambda client, name: client.delete_diagnosis(name),
    columns={
        "NAME": lambda diagnosis: diagnosis.name,
        "TITLE": lambda diagnosis: diagnosis.display_name,
        "FAILURES": lambda diagnosis: f"{diagnosis.failed_count:,}",
        "FINDINGS": lambda diagnosis: len(diagnosis.findings),
        "CREATED": created,
    },
)
app.add_typer(diagnoses, name="diagnoses", help="List stored diagnoses, and write them again.")


@diagnoses.command()
def render(name: str, out: Reports = None, server: Server = None) -> None:
    """Write a stored diagnosis in other formats, and print an account of it."""
    from policylens._report import REPORT_FORMATS

    check_outputs(out or [], [], REPORT_FORMATS)
    with connect(server, "summarizer") as client:
        _write(client.get_diagnosis(name), out or [], False, {})


def _is_played(trace: str) -> bool:
    """Whether its frames can be had again, which takes the emulator."""
    try:
        from policylens.episodes import played_by
    except ImportError:
        return False
    return Path(trace).is_file() and played_by(trace) is not None


def _write(diagnosis: Diagnosis, outputs: list[Path], as_json: bool, views: StepViews) -> None:
    for path in outputs:
        diagnosis.save(path, views)
        note(f"wrote {path}")
    sys.stdout.buffer.write(diagnosis.render("json" if as_json else "text"))
