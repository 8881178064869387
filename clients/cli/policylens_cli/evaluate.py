"""`policylens evaluate`."""

import json
import statistics
from typing import Annotated

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, progress_bar

app = typer.Typer()


@app.command()
def evaluate(
    model: str,
    env: Annotated[
        str,
        typer.Option(metavar="ID", help="A Gymnasium environment, for a policy that has no game."),
    ] = "",
    episodes: Annotated[int, typer.Option(min=1)] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Of the first game; the rest count up.")] = 0,
    sample: Annotated[bool, typer.Option("--sample", help="Draw actions from the policy.")] = False,
    as_json: Json = False,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Play whole games through the inference service, and print their raw scores."""
    from policylens.environments import in_environment, play

    scores: list[float] = []
    with connect(server, "inference") as client, progress_bar() as advance:
        found = client.get_model(model)
        if env:
            found = in_environment(found, env)
        elif not found.environment.id:
            raise CommandError(f"{model} reads feature vectors, and has no game: give --env ID")
        for game in range(seed, seed + episodes):
            score = 0.0
            steps = play(client, found, game, fields=["action"], sample=sample, seed=game)
            for count, step in enumerate(steps):
                score += step.reward
                if count % 100 == 0:
                    advance("playing", len(scores), episodes, f"step {count:,}, score {score:,g}")
            scores.append(score)
    mean, spread = statistics.fmean(scores), statistics.pstdev(scores)
    if as_json:
        result = {
            "model": found.name,
            "version": found.version,
            "environment": found.environment.id,
        }
        result |= {"episodes": episodes, "seed": seed, "sampled": sample, "scores": scores}
        print(json.dumps(result | {"mean": mean, "std": spread}, indent=2))
    else:
        listed = " ".join(f"{score:g}" for score in scores)
        print(f"{model}: mean {mean:,.1f} ± {spread:,.1f} over {episodes} games ({listed})")
