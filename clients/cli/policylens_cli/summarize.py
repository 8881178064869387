"""`policylens summarize`, `locate`, `summaries` and `traces`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, job_progress, note
from policylens_cli.resources import created, resource_commands
from policylens_cli.trace_options import Column, Predicates, TraceArgument, parse_columns

if TYPE_CHECKING:
    from policylens import Client
    from policylens._summarizer import AnySummary
    from policylens.v1.jobs_pb2 import Job

app = typer.Typer()
Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--out",
        metavar="FILE",
        help="A .html, .svg, .png, .json, .txt, .dot, .mmd or .graphml file. May be repeated.",
    ),
]
SummaryArgument = Annotated[
    str, typer.Argument(metavar="SUMMARY", help="A summary's .json file, or summaries/ID.")
]
Method = Literal["auto", "cltree", "policy-tree"]


@app.command()
def summarize(
    trace: TraceArgument,
    predicates: Predicates = None,
    predicates_only: Annotated[
        bool, typer.Option("--predicates-only", help="Make no cut that the spec cannot express.")
    ] = False,
    part: Annotated[
        str,
        typer.Option(
            help="Only this part of the actions: moving, firing, words such as LEFT,RIGHT, "
            "or one of several action columns."
        ),
    ] = "",
    model: Annotated[
        str,
        typer.Option(help="The imported policy that made it. No label uses what that ignores."),
    ] = "",
    holdout: Annotated[
        str | None,
        typer.Option(metavar="TRACE", help="Measure fidelity on this, not on episodes set aside."),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(min=1, max=9999, help="At most this many, and never over 64.")
    ] = None,
    height: Annotated[
        int | None, typer.Option(min=1, max=9999, help="At most this many questions a state.")
    ] = None,
    method: Annotated[Method, typer.Option(help="How states are grouped.")] = "auto",
    discount: Annotated[float, typer.Option(help="For returns and the value score.")] = 0.99,
    title: Annotated[str, typer.Option(help="The trace's name by default.")] = "",
    column: Column = None,
    out: Outputs = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Turn a trace into a policy graph, and print an account of it."""
    check_outputs(out or [], [trace, predicates, holdout])
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        job = client.start_summary(
            trace,
            predicates=predicates,
            predicates_only=predicates_only,
            part=part,
            model=model,
            holdout=holdout,
            nodes=nodes,
            height=height,
            method=method,
            discount=discount,
            columns=columns,
            title=title,
        )
        _write(client, client.get_summary(wait_or_cancel(client, job)), out or [], as_json)


@app.command()
def locate(
    summary: SummaryArgument,
    states: Annotated[Path, typer.Argument(help="A table with the summary's features.")],
    server: Server = None,
) -> None:
    """Print CSV of each state's node, and that node's action."""
    with connect(server, "summarizer") as client:
        nodes, actions = client.locate(summary, states)
    print("node,action")
    sys.stdout.writelines(f"{node},{action}\n" for node, action in zip(nodes, actions, strict=True))


summaries = resource_commands(
    "summary",
    services=["summarizer"],
    listing=lambda client: client.list_summaries(),
    get=lambda client, name: client.get_summary(name).message,
    delete=lambda client, name: client.delete_summary(name),
    columns={
        "NAME": lambda summary: summary.name,
        "TITLE": lambda summary: summary.display_name,
        "NODES": lambda summary: len(summary.nodes),
        "FIDELITY": lambda summary: f"{summary.fidelity.graph:.3f}",
        "CREATED": created,
    },
)
app.add_typer(summaries, name="summaries", help="List stored summaries, and draw them again.")


@summaries.command()
def render(summary: SummaryArgument, out: Outputs = None, server: Server = None) -> None:
    """Write a summary in other formats, and print an account of it."""
    check_outputs(out or [], [summary])
    with connect(server, "summarizer") as client:
        _write(client, summary, out or [], as_json=False)


traces = resource_commands(
    "trace",
    services=["summarizer"],
    listing=lambda client: client.list_traces(),
    get=lambda client, name: client.get_trace(name),
    delete=lambda client, name: client.delete_trace(name),
    columns={
        "NAME": lambda trace: trace.name,
        "FILE": lambda trace: trace.display_name,
        "STEPS": lambda trace: f"{trace.step_count:,}",
        "EPISODES": lambda trace: f"{trace.episode_count:,}",
        "FEATURES": lambda trace: len(trace.features),
        "CREATED": created,
    },
)
app.add_typer(traces, name="traces", help="Upload and list traces.")


@traces.command()
def upload(path: Path, column: Column = None, server: Server = None) -> None:
    """Check and store a trace, and print its name."""
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        print(client.upload_trace(path, columns).name)


def wait_or_cancel(client: Client, job: Job) -> str:
    """The name of what the job made. Ctrl-C cancels it."""
    try:
        with job_progress() as show:
            name = client.wait(job.name, show)
    except KeyboardInterrupt:
        client.cancel_job(job.name)
        raise
    note(f"stored {name}")
    return name


def check_outputs(
    outputs: list[Path], inputs: list[str | None], formats: Mapping[str, str] | None = None
) -> None:
    """Before any work is done. `formats`, by extension, are a summary's by default."""
    from policylens._report import format_of
    from policylens._summary import FORMATS

    for path in outputs:
        format_of(path, formats or FORMATS)
        if not path.parent.is_dir():
            raise CommandError(f"{path}: there is no folder {path.parent}")
        if path.resolve() in [Path(given).resolve() for given in inputs if given]:
            raise CommandError(f"--out would overwrite {path}, which this command reads")


def _write(client: Client, summary: AnySummary, outputs: list[Path], as_json: bool) -> None:
    from policylens._report import format_of
    from policylens._summary import FORMATS

    for path in outputs:
        path.write_bytes(client.render_summary(summary, format_of(path, FORMATS)))
        note(f"wrote {path}")
    sys.stdout.buffer.write(client.render_summary(summary, "json" if as_json else "text"))
