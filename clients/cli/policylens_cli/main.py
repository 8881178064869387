"""Puts the commands together, and turns every expected failure into one line."""

import importlib
import io
import os
import sys
from typing import Annotated

import typer

import policylens
from policylens_cli.connect import EnvPackages, Server
from policylens_cli.failures import describe_failure

# Each has an `app` of commands. The help lists them in this order.
MODULES = (
    *("play", "ui", "explain", "evaluate", "reliance", "audit"),
    *("summarize", "predicates", "compare", "diagnose", "check"),
    *("concepts", "train", "frames"),
    *("serve", "doctor", "models", "jobs"),
)
app = typer.Typer(
    help="Explains why a reinforcement-learning agent acts as it does.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help is several times quicker to print
)
for module in MODULES:
    app.add_typer(importlib.import_module(f"policylens_cli.{module}").app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"policylens {policylens.__version__}")
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Print the version.")
]


@app.callback()
def before_any_command(
    server: Server = None, env_package: EnvPackages = None, version: Version = False
) -> None:
    if server:
        os.environ["POLICYLENS_SERVER"] = server


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its log repeats errors that we report
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="policylens")
    except Exception as error:
        if os.environ.get("POLICYLENS_TRACEBACK"):
            raise
        print("error:", " ".join(describe_failure(error).splitlines()), file=sys.stderr)
        raise SystemExit(1) from None
