"""`policylens check` and `checks`."""

from typing import Annotated

import typer

from policylens_cli.compare import FAILED_GATE, write_report
from policylens_cli.connect import Server, connect
from policylens_cli.diagnose import Reports
from policylens_cli.output import Json, job_progress, note
from policylens_cli.resources import created, resource_commands
from policylens_cli.summarize import check_outputs
from policylens_cli.trace_options import Column, parse_columns

app = typer.Typer()


@app.command()
def check(
    deployed: Annotated[
        str,
        typer.Argument(
            metavar="DEPLOYED", help="A trace of what the policy saw and answered where it fails."
        ),
    ],
    against: Annotated[str, typer.Option(metavar="GOOD", help="A trace from where it works.")],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="The imported policy, to check that too.")
    ] = "",
    title: Annotated[str, typer.Option(help="The names of the two by default.")] = "",
    column: Column = None,
    out: Reports = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Find the wiring fault of an agent that fails only when deployed. Exits with 3 on one."""
    from policylens._report import REPORT_FORMATS

    check_outputs(out or [], [deployed, against], REPORT_FORMATS)
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        with job_progress() as show:
            result = client.check(
                deployed,
                against=against,
                model=model,
                columns=columns,
                title=title,
                on_progress=show,
            )
        note(f"stored {result.name}")
        write_report(result, out or [], as_json)
    if result.findings:
        raise typer.Exit(FAILED_GATE)


checks = resource_commands(
    "check",
    services=["summarizer"],
    listing=lambda client: client.list_checks(),
    get=lambda client, name: client.get_check(name).message,
    delete=lambda client, name: client.delete_check(name),
    columns={
        "NAME": lambda one: one.name,
        "TITLE": lambda one: one.display_name,
        "FINDINGS": lambda one: len(one.findings),
        "CREATED": created,
    },
)
app.add_typer(checks, name="checks", help="List stored checks, and write them again.")


@checks.command()
def render(name: str, out: Reports = None, server: Server = None) -> None:
    """Write a stored check in other formats, and print an account of it."""
    from policylens._report import REPORT_FORMATS

    check_outputs(out or [], [], REPORT_FORMATS)
    with connect(server, "summarizer") as client:
        write_report(client.get_check(name), out or [], as_json=False)
