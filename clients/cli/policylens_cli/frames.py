"""`policylens frames`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import policylens
from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import progress_bar

if TYPE_CHECKING:
    from policylens_common.patches import Pixels

app = typer.Typer()
GAP = 8  # steps between candidates
CHOICE = 10  # candidates for each frame kept


@app.command()
def frames(
    source: Annotated[
        str,
        typer.Argument(
            metavar="GAME|MODEL",
            help="A model, for its own play; or an environment, such as Freeway, for random play.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR")],
    wanted: Annotated[int, typer.Option("--count", min=1, max=2000)] = 200,
    random: Annotated[bool, typer.Option("--random", help="Ignore a model of this name.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Save varied frames as PNGs, to annotate."""
    from PIL import Image

    from policylens_common.environments import most_varied

    if any(out.glob("frame-*.png")):
        raise CommandError(
            f"{out} holds frames already, which may be annotated: use another folder"
        )
    with connect(server, "inference") as client, progress_bar() as advance:
        candidates = []
        played = _frames(client, source, random, seed)
        for frame in islice(played, GAP, GAP * (1 + CHOICE * wanted), GAP):
            candidates.append(frame)
            advance("playing", len(candidates), CHOICE * wanted, "")
        del played  # ends its stream, before the server goes
    out.mkdir(parents=True, exist_ok=True)
    for number, index in enumerate(most_varied(candidates, wanted)):
        Image.fromarray(candidates[index]).save(out / f"frame-{number:04}.png")
    print(out)


def _frames(client: policylens.Client, source: str, random: bool, seed: int) -> Iterator[Pixels]:
    from policylens.environments import play
    from policylens_common.environments import find_game, play_randomly

    names = {model.name.removeprefix("models/") for model in client.list_models()}
    model = (
        client.get_model(source) if source.removeprefix("models/").split("@")[0] in names else None
    )
    environment = model.environment if model else find_game(source)
    if environment is None:
        raise CommandError(
            f"{source!r} is neither a model nor an environment, such as ALE/Freeway-v5"
        )
    for game in count(seed):
        if model and not random:
            steps = play(client, model, game, fields=["action"], sample=True, seed=game)
            yield from (step.frame for step in steps)
        else:
            yield from play_randomly(environment, game)
