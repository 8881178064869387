"""How steady each agent is under noise, how often it warns, and how true its sentences are.

    python benchmarks/truthfulness.py [MODEL...] [--steps N] [--games N]

Without a MODEL it takes every bundled one. A MODEL is in POLICYLENS_STORE.
"""

import argparse
import re
from collections.abc import Callable
from itertools import chain, count, islice

import numpy as np

import policylens
from policylens._models import pinned
from policylens.environments import Step, play
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_common.patches import Pixels
from policylens_server.sct.learning.encoder_trainer import as_jpeg, with_noise

GAP = 10  # steps between the decisions that are made again on altered frames
FIRST_SEED = 1000
RNG = np.random.default_rng(0)
WEAR: dict[str, Callable[[Pixels], Pixels]] = {
    "±2 noise": lambda frame: with_noise(frame, 2, RNG),
    "JPEG 90": lambda frame: as_jpeg(frame, 90),
}


def same_action(client: policylens.Client, model: Model, steps: list[Step], wear: str) -> float:
    same = []
    for end in range(model.history, len(steps), GAP):
        history = steps[end - model.history : end]
        if not any(step.terminated or step.truncated for step in history[:-1]):
            frames = [WEAR[wear](step.frame) for step in history]
            worn = client.explain(pinned(model), frames, first=True, fields=["action"])
            same.append(worn.action == history[-1].explanation.action)
    return float(np.mean(same))


def says_mostly_falsely(e: policylens.Explanation) -> bool:
    support = np.maximum([*e.reasons.concept_margins, e.reasons.bias_margin], 0)
    return any(
        re.search(rf"mostly because of the {name}\b", e.sentence) and own <= support.sum() / 2
        for name, own in zip(e.concepts, support, strict=False)
    )


def measure(client: policylens.Client, model: Model, length: int, games: int) -> dict[str, str]:
    played = chain.from_iterable(play(client, model, s, reasons=True) for s in count(FIRST_SEED))
    steps = list(islice(played, length))
    explanations = [step.explanation for step in steps]
    shares = {f"Same action: {wear}": same_action(client, model, steps, wear) for wear in WEAR}
    shares |= {
        "Own frames that warn": np.mean([bool(e.warnings) for e in explanations]),
        'False "mostly"': np.mean([says_mostly_falsely(e) for e in explanations]),
        "Habit": np.mean(["mostly out of habit" in e.sentence for e in explanations]),
    }
    row = {name: f"{share:.1%}" for name, share in shares.items()}
    for name, wear in ({"clean": None} | WEAR).items() if games else ():
        seeds = range(FIRST_SEED, FIRST_SEED + games)
        total = sum(
            s.reward for seed in seeds for s in play(client, model, seed, wear, fields=["action"])
        )
        row[f"Score: {name}"] = f"{total / games:,.1f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--steps", type=int, default=2000, help="of each agent's own play")
    parser.add_argument("--games", type=int, default=0, help="to score under each kind of wear")
    arguments = parser.parse_args()
    with connect(None, "inference") as client:
        models = [*map(client.get_model, arguments.models)]
        for index, model in enumerate(models or [m for m in client.list_models() if m.bundled]):
            row = {"Model": pinned(model)} | measure(
                client, model, arguments.steps, arguments.games
            )
            for cells in [row, row.values()][bool(index) :]:
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
