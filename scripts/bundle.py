"""Bundles a trained model with the package, as its game's next version, if it beats the last.

python scripts/bundle.py add MODEL GAME    # MODEL is in POLICYLENS_STORE; GAME is such as `pong`
python scripts/bundle.py reword GAME       # after a change to the words in the game's config
"""

import argparse
import json
import statistics
from contextlib import ExitStack
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from google.protobuf import json_format

import policylens
from policylens._models import pinned
from policylens.environments import make_environment
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_common.patches import Pixels
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import GAMES, built_in, parse_config
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.atari import make_vector
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.explain.alignment import iou
from policylens_server.explain.unfamiliar import find_landmarks
from policylens_server.models.contract import CONFIG, GRAPH, grid_of
from policylens_server.models.description import describe_model
from policylens_server.models.registry import bundled_models
from policylens_server.policies.kinds import open_sct
from policylens_server.policies.play import play_games
from policylens_server.policies.sessions import Runtime
from policylens_server.storage.collection import Collection

EVALUATION = "evaluation.json"
CHOOSING_SEEDS, REPORTED_SEEDS = range(100), range(1000, 1100)
STUDENT_T = 1.984  # for a 95% interval, with the 99 degrees of freedom of 100 games
USUAL_STEPS = 3000  # of its own play, over which the usual votes are taken
WORDS = ("predicates", "action_labels", "concept_kinds", "full_areas")
Bundle = Collection[Model]


def evaluate(client: policylens.Client, model: Model, seeds: range) -> dict[str, Any]:
    """Scores of whole games, and the kept patches against the rules on every 25th frame."""
    concepts = parse_config(client.download_model(pinned(model), CONFIG).decode()).concepts
    scores, pairs = [0.0] * len(seeds), []
    with ExitStack() as opened:
        games = [opened.enter_context(make_environment(model.environment)) for _ in seeds]
        stream = opened.enter_context(client.stream_many(pinned(model), len(games)))
        frames = np.stack([game.reset(seed=n)[0] for game, n in zip(games, seeds, strict=True)])
        playing, steps = list(range(len(games))), count()
        while playing:  # a game that has ended goes on showing its last frame
            explained = stream.explain(frames)
            if next(steps) % 25 == 0:
                ruled = grid_of(model).concepts(label_pixels(frames[playing], concepts))
                pairs += zip((_kept(explained[game]) for game in playing), ruled, strict=True)
            for game, action in zip(playing.copy(), explained.actions[playing], strict=True):
                frames[game], reward, terminated, truncated, _ = games[game].step(action)
                scores[game] += float(reward)
                if terminated or truncated:
                    playing.remove(game)
    seen, ruled = np.swapaxes(pairs, 0, 1)
    both = (seen > 0) & (ruled > 0)
    return {
        "seeds": list(seeds),
        "scores": scores,
        "mean": statistics.fmean(scores),
        "iou": round(iou(seen > 0, ruled > 0), 4),
        "concept_accuracy": round(float(np.mean(seen[both] == ruled[both])), 4),
    }


def _kept(e: policylens.Explanation) -> Pixels:
    """[patches]: 0 where a patch is masked, or else 1 more than its concept."""
    return ((1 + e.attention.argmax(-1)) * (e.mask > 0)).astype(np.uint8).ravel()


def report(client: policylens.Client, model: Model) -> dict[str, Any]:
    """On seeds that play no part in choosing a model."""
    evaluation = evaluate(client, model, REPORTED_SEEDS)
    mean, scores = evaluation["mean"], evaluation["scores"]
    half = STUDENT_T * statistics.stdev(scores) / len(scores) ** 0.5
    return evaluation | {"interval": [round(mean - half, 2), round(mean + half, 2)]}


def versions(bundle: Bundle, game: str) -> list[int]:
    return [int(key.partition("@")[2]) for key in bundle.ids() if key.startswith(f"{game}@")]


def add(client: policylens.Client, bundle: Bundle, name: str, game: str) -> None:
    model = client.get_model(name)
    files = {file: client.download_model(pinned(model), file) for file in model.files}
    config = parse_config(files[CONFIG].decode())
    if model.steps != _whole_updates(config) or _training(config) != _training(built_in(game)):
        raise SystemExit(f"not bundled: {name} is not one run of the built-in config of {game}")

    choosing, last = evaluate(client, model, CHOOSING_SEEDS), max(versions(bundle, game), default=0)
    if last:
        best = evaluate(client, bundle.get(f"{game}@{last}"), CHOOSING_SEEDS)["mean"]
        scores = f"it scores {choosing['mean']:g}, to {best:g} for the last"
        if choosing["mean"] <= best:
            raise SystemExit(f"not bundled: {scores}")
        print(scores)
    evaluation = report(client, model) | {"choosing": choosing}
    print(json.dumps(evaluation))
    files[EVALUATION] = (json.dumps(evaluation) + "\n").encode()
    for field in ("job", "request_id", "files"):
        model.ClearField(field)
    model.MergeFrom(
        Model(name=f"models/{game}", version=last + 1, bundled=True, files=sorted(files))
    )
    bundle.create(f"{game}@{last + 1}", model, files)
    reword(bundle, game, [last + 1])


def reword(bundle: Bundle, game: str, numbers: list[int]) -> None:
    """Gives these versions' manifests what sentences and warnings need. No decision changes."""
    config = built_in(game)
    for key in (f"{game}@{number}" for number in numbers):
        model = bundle.get(key)
        if list(model.concepts) != config.concept_names:
            continue
        described = describe_model(config, EnvironmentSpec.of(model))
        for field in WORDS:
            model.ClearField(field)
        model.MergeFrom(Model(**{field: getattr(described, field) for field in WORDS}))
        make = partial(make_vector, model.environment)
        model.landmarks.CopyFrom(find_landmarks(make, grid_of(model), config.guidance.frames))
        steps = play_games(open_sct(model, bundle.read(key, GRAPH), Runtime()), seed=0)
        votes = [step.decision.concept_votes for step in islice(steps, USUAL_STEPS)]
        model.usual_votes[:] = np.median(votes, axis=0).round(3).ravel().tolist()
        manifest = bundle.manifest(key) | {"resource": json_format.MessageToDict(model)}
        text = json.dumps(manifest, indent=1, sort_keys=True) + "\n"
        bundle.store.put(f"{bundle.name(key)}.json", text.encode())


def _whole_updates(config: GameConfig) -> int:
    update = config.learning.steps_per_update
    return -(-config.steps // update) * update


def _training(config: GameConfig) -> dict[str, Any]:
    return config.model_dump(exclude={"predicates"})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    adding, rewording = commands.add_parser("add"), commands.add_parser("reword")
    adding.add_argument("model")
    for command in (adding, rewording):
        command.add_argument("game", choices=GAMES)
    arguments, bundle = parser.parse_args(), bundled_models()
    if arguments.command == "add":
        with connect(None, "inference") as client:
            add(client, bundle, arguments.model, arguments.game)
    else:
        reword(bundle, arguments.game, versions(bundle, arguments.game))


if __name__ == "__main__":
    main()
