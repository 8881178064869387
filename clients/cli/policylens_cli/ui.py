"""`policylens ui`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.output import note
from policylens_cli.play import SAMPLES

app = typer.Typer()


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8050,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Serve a console for the browser, on this machine only."""
    with connect(server, "training", "inference", "summarizer", adopt_jobs=True) as client:
        from policylens_web.listen import listening

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), listening(client, port, SAMPLES) as (web, address):
            note("open this address, and press Ctrl-C here to stop:")
            print(address, flush=True)
            web.serve_forever()
