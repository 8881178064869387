"""`policylens serve`."""

from typing import Annotated

import typer

from policylens_cli.connect import EnvPackages

app = typer.Typer()


@app.command()
def serve(
    services: Annotated[
        list[str] | None,
        typer.Argument(help="Any of training, inference and summarizer; all by default."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="127.0.0.1 by default. Others need POLICYLENS_API_KEYS.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="50051 by default; 0 picks a free one.")] = None,
    store: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="~/.policylens by default.")
    ] = None,
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="Connects the processes that share a store.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda", help="Where inference runs.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Processes that share the port; 1 by default.")
    ] = None,
    env_package: EnvPackages = None,
) -> None:
    """Run the services."""
    from policylens_server.serve import serve
    from policylens_server.settings import load_settings

    settings = load_settings(
        host=host, port=port, store=store, redis=redis, device=device, inference_workers=workers
    )
    serve(settings, services or [])
