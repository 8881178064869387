"""How well concepts are found, and how quickly.

python benchmarks/discovery.py [GAME...]   # the bundled games, against their configs
python benchmarks/discovery.py --all       # every ALE game
"""

import argparse
import time
from itertools import chain, count, islice

import gymnasium
import numpy as np

import policylens
from policylens.environments import play
from policylens_cli.connect import connect
from policylens_common.env_packages import is_atari
from policylens_common.environments import play_randomly
from policylens_common.patches import Pixels
from policylens_server.concepts.checks import Marks
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import built_in, parse_config
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.registry import describe
from policylens_server.explain.alignment import iou

BUNDLED = ["pong", "space-invaders", "seaquest", "enduro", "assault", "battle-zone"]
FRAMES, GAP = 300, 10
FIRST_SEED = 1000


def kept(config: GameConfig, frames: Pixels) -> Pixels:
    """[n, size]: each patch's label, or 0 beyond the first K."""
    grid = config.grid(describe(config.environment.message()))
    labels = Marks(config, grid, frames, label_pixels(frames, config.concepts)).patches
    rank = np.argsort(np.argsort(labels - 1, axis=1, kind="stable"), axis=1)  # 0 wraps to 255
    return labels * (rank < config.network.keep)


def anchor_of(config: GameConfig, labels: Pixels) -> np.ndarray:
    return labels == (config.concept_names.index(config.anchor) + 1 if config.anchor else -1)


def compare(client: policylens.Client, game: str) -> None:
    began, written, model = time.perf_counter(), built_in(game), client.get_model(game)
    found = parse_config(client.find_concepts(game).config)
    seconds = time.perf_counter() - began
    random = chain.from_iterable(play_randomly(model.environment, s) for s in count(FIRST_SEED))
    own = chain.from_iterable(play(client, model, s, fields=["action"]) for s in count(FIRST_SEED))
    cells = []
    for played in (random, (step.frame for step in own)):
        frames = np.stack(list(islice(played, 0, FRAMES * GAP, GAP)))
        ours, theirs = kept(found, frames), kept(written, frames)
        cells.append(f"{iou(ours > 0, theirs > 0):.2f}")
    cells.append(f"{iou(anchor_of(found, ours), anchor_of(written, theirs)):.2f}")
    print(f"| `{game}` | {len(found.concepts)} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)


def survey(client: policylens.Client, games: list[str]) -> None:
    anchored, times = 0, []
    for game in games:
        began = time.perf_counter()
        try:
            report = client.find_concepts(game)
            anchored += bool(report.anchor)
            outcome = f"{len(report.concepts)} concepts; anchor: {report.anchor or 'none'}"
        except policylens.PolicyLensError as error:
            outcome = f"refused: {error}"
        times.append(time.perf_counter() - began)
        print(f"{game}: {times[-1]:.0f} s; {outcome}", flush=True)
    print(f"An anchor in {anchored} of {len(games)} games.")
    print(f"Median {np.median(times):.0f} s, and at most {max(times):.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME")
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    with connect(None, "training", "inference") as client:
        if arguments.all:
            survey(client, arguments.games or sorted(filter(is_atari, gymnasium.registry)))
            return
        print("| Game | Concepts | IoU: random play | The agent's play | The anchor's | Seconds |")
        for game in arguments.games or BUNDLED:
            compare(client, game)


if __name__ == "__main__":
    main()
