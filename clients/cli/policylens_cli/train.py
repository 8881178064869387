"""`policylens train`, `curve` and `annotations`."""

from pathlib import Path
from typing import Annotated

import typer

import policylens
from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.jobs import see_through
from policylens_cli.resources import created, resource_commands

app = typer.Typer()
Annotations = Annotated[
    str, typer.Option(help="Frames with COCO boxes: a zip, a folder or an uploaded set's name.")
]


def uploaded(client: "policylens.Client", annotations: str) -> str:
    """The name of the annotation set, uploaded now if it is a path."""
    if not annotations or annotations.startswith("annotationSets/"):
        return annotations
    return client.upload_annotations(annotations).name


@app.command()
def train(
    game: Annotated[
        str | None,
        typer.Argument(
            metavar="GAME|CONFIG.yaml",
            help="A config, or an environment. One with no built-in config has its concepts found.",
        ),
    ] = None,
    name: Annotated[
        str, typer.Option(help="The model's name. If it is in use, this becomes its next version.")
    ] = "",
    steps: Annotated[int | None, typer.Option(min=1, max=10**9, help="Environment steps.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1)] = None,
    annotations: Annotations = "",
    base: Annotated[str, typer.Option("--from", metavar="MODEL", help="Train it further.")] = "",
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Train an agent, and print its model's name."""
    from policylens._training import read_config

    config = read_config(game or "")
    with connect(server, "training") as client:
        job = client.train(
            game,
            config=config,
            name=name,
            steps=steps,
            seed=seed,
            annotations=uploaded(client, annotations),
            base_model=base,
        )
        see_through(client, job.name, private=not server)


@app.command()
def curve(
    name: Annotated[str, typer.Argument(metavar="MODEL|jobs/ID")],
    out: Annotated[Path | None, typer.Option(help="A .svg or .csv file.")] = None,
    tensorboard: Annotated[Path | None, typer.Option(help="A folder for TensorBoard.")] = None,
    server: Server = None,
) -> None:
    """Plot a learning curve."""
    if out and out.suffix.lower() not in (".svg", ".csv"):
        raise CommandError(f"--out must end in .svg or .csv, not {out.suffix!r}")
    with connect(server, "training") as client:
        if out:
            out.write_bytes(client.curve(name, "svg" if out.suffix.lower() == ".svg" else "csv"))
            print(out)
        if tensorboard:
            events = client.curve(name, "tensorboard")
            tensorboard.mkdir(parents=True, exist_ok=True)
            (tensorboard / "events.out.tfevents.policylens").write_bytes(events)
            print(tensorboard)
        if not (out or tensorboard):
            print(client.curve(name, "text").decode())


annotation_sets = resource_commands(
    "annotation set",
    services=["training"],
    listing=lambda client: client.list_annotations(),
    get=lambda client, name: client.get_annotations(name),
    delete=lambda client, name: client.delete_annotations(name),
    columns={
        "NAME": lambda found: found.name,
        "FRAMES": lambda found: found.labelled_frames,
        "BOXES": lambda found: found.boxes,
        "CREATED": created,
        "CATEGORIES": lambda found: ", ".join(found.categories),
    },
)
app.add_typer(annotation_sets, name="annotations", help="Upload and list annotated frames.")


@annotation_sets.command()
def upload(path: Path, server: Server = None) -> None:
    """Check and store a zip or folder of PNG frames with COCO boxes, and print its name."""
    with connect(server, "training") as client:
        print(client.upload_annotations(path).name)
