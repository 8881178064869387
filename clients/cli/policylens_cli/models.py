"""`policylens models`."""

from pathlib import Path
from typing import Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.importing import import_policy
from policylens_cli.output import write_keeping_earlier
from policylens_cli.resources import resource_commands

app = typer.Typer()
models = resource_commands(
    "model",
    services=(),
    listing=lambda client: client.list_models(),
    get=lambda client, name: client.get_model(name),
    delete=lambda client, name: client.delete_model(name),
    columns={
        "NAME": lambda model: model.name.removeprefix("models/"),
        "VERSION": lambda model: model.version,
        "ENVIRONMENT": lambda model: model.environment.id or "-",
        "ARCHITECTURE": lambda model: model.architecture,
        "STEPS": lambda model: f"{model.steps:,}",
        "FROM": lambda model: (
            "bundled"
            if model.bundled
            else "imported"
            if model.HasField("imported")
            else model.job or "uploaded"
        ),
    },
)
app.add_typer(models, name="models", help="List, download, upload and import models.")
models.command("import")(import_policy)


@models.command()
def download(
    name: str,
    out: Annotated[Path | None, typer.Option(help="The file's own name by default.")] = None,
    file: Annotated[str, typer.Option(help="One of the model's files.")] = "model.onnx",
    server: Server = None,
) -> None:
    """Save a model's ONNX graph, or another of its files."""
    with connect(server) as client:
        data = client.download_model(name, file)
    if out:
        out.write_bytes(data)
    else:
        out = Path(Path(file).name)
        write_keeping_earlier(out, data)
    print(out)


@models.command()
def upload(
    path: Path,
    name: Annotated[str | None, typer.Option(help="The file's name by default.")] = None,
    server: Server = None,
) -> None:
    """Check an exported ONNX file, and register it as a model's next version."""
    with connect(server) as client:
        model = client.upload_model(path, name or path.stem)
    print(f"{model.name.removeprefix('models/')}@{model.version}")
