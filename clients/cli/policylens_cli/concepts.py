"""`policylens concepts`."""

from pathlib import Path
from typing import Annotated

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.output import note, print_table, progress_bar, write_keeping_earlier
from policylens_cli.train import Annotations, uploaded

app = typer.Typer()


@app.command()
def concepts(
    source: Annotated[
        str,
        typer.Argument(
            metavar="GAME|CONFIG.yaml",
            help="An environment, such as Boxing, to find its concepts; or a config, to check it.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For config.yaml and concepts.png.")],
    annotations: Annotations = "",
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Of the random play.")] = 0,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Find an environment's concepts, or show what a config's mark."""
    from policylens._training import read_config

    config = read_config(source)
    written, picture = out / "config.yaml", out / "concepts.png"
    out.mkdir(parents=True, exist_ok=True)
    with connect(server, "training") as client, progress_bar() as advance:
        report = client.find_concepts(
            source,
            config=config,
            annotations=uploaded(client, annotations),
            seed=seed,
            on_progress=lambda now: advance(now.stage, now.done, now.total, ""),
        )
    write_keeping_earlier(written, report.config.encode())
    picture.write_bytes(report.picture)
    print_table(
        ("CONCEPT", "KIND", "FRAMES", "PATCHES"),
        [
            (
                one.name,
                "anchor" if one.name == report.anchor else one.kind,
                f"{one.presence:.0%}",
                f"{one.patches:.1f}",
            )
            for one in report.concepts
        ],
    )
    for warning in report.warnings:
        note(f"warning: {warning}")
    note(f"look at {picture}, and then: policylens train {written}")
