"""Audits each bundled agent, and plays two of them with something kept from their sight.

    python benchmarks/agents.py [--only GAME...]

scripts/bundle.py measures their plain scores, and keeps them in each one's evaluation.json.
"""

import argparse
import statistics
from collections.abc import Callable

import policylens
from policylens.environments import play
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_common.patches import Pixels
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import GAMES, built_in

METHODS = ("votes", "jacobian", "perturbation")
DECISIONS, EPISODES = 60, 10
PONG = built_in("pong")


def audit_row(client: policylens.Client, game: str) -> str:
    report = client.audit(game, decisions=DECISIONS)
    methods = {method.name: method for method in report.methods}
    figures = [methods[name].iou for name in METHODS]
    figures += [methods[name].fall for name in (*METHODS, "random kept", "random")]
    blame = f" {report.lowered_by_typical_state:.0%} of {report.blamed} |"
    return f"| `{game}` |" + "".join(f" {figure:z.2f} |" for figure in figures) + blame


def without_ball(frame: Pixels) -> Pixels:
    frame, (labels,) = frame.copy(), label_pixels(frame[None], PONG.concepts)
    frame[labels == 1 + PONG.concept_names.index("Ball")] = frame[100, 0]
    return frame


def score(
    client: policylens.Client, model: Model, alter: Callable[[Pixels], Pixels] | None = None
) -> str:
    games = (play(client, model, seed, alter, fields=["action"]) for seed in range(EPISODES))
    scores = [sum(step.reward for step in game) for game in games]
    return f"{statistics.fmean(scores):,.1f} ± {statistics.pstdev(scores):,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GAMES)
    only = parser.parse_args().only
    with connect(None, "inference") as client:
        bundled = {model.name for model in client.list_models() if model.bundled}
        games = only or sorted(name.removeprefix("models/") for name in bundled)
        print("| Alignment: votes, JSM, PSM | Faithfulness: these, random kept, random | Blame |")
        for game in games:
            print(audit_row(client, game), flush=True)
        if "pong" in games:
            print("Pong without its ball:", score(client, client.get_model("pong"), without_ball))
        if "space-invaders" in games:
            model = client.get_model("space-invaders")
            model.environment.pool_frames = False
            print("SpaceInvaders without pooling:", score(client, model))


if __name__ == "__main__":
    main()
