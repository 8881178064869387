"""Evaluates a trained model, and bundles it with the package if it beats the one there.

python scripts/bundle.py MODEL GAME     # MODEL is in POLICYLENS_STORE; GAME is such as `pong`
"""

import json
import shutil
import statistics
import sys

import numpy as np
import onnx
from google.protobuf import json_format

import policylens
from policylens.atari import play
from policylens.models import pinned
from policylens.patches import Grid
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_server.games.config import GameConfig
from policylens_server.games.library import built_in, config_text, parse_config
from policylens_server.games.rules import label_pixels
from policylens_server.platform.model_graph import METADATA
from policylens_server.platform.models import BUNDLED, CONFIG, GRAPH
from policylens_server.platform.shelf import Shelf, checksum
from policylens_server.platform.store import Store
from policylens_server.training.description import spec_text

EVALUATION = "evaluation.json"
GAMES = 10


def evaluate(client: policylens.Client, model: Model, config: GameConfig) -> dict[str, object]:
    """Scores of whole games, and the kept patches against the rules on every fifth frame."""
    scores, both, either, named = [], 0, 0, 0
    for seed in range(GAMES):
        scores.append(0.0)
        for index, step in enumerate(play(client, model, seed)):
            scores[-1] += step.reward
            if index % 5 == 0:
                labels = label_pixels(step.frame[None], config.concepts)
                wanted = Grid(model.frame_height).concepts(labels)[0].astype(int)
                kept = step.explanation.mask.ravel() > 0
                concepts = 1 + step.explanation.attention.argmax(-1).ravel()
                both += int(np.sum(kept & (wanted > 0)))
                either += int(np.sum(kept | (wanted > 0)))
                named += int(np.sum(kept & (wanted == concepts)))
    return {
        "seeds": list(range(GAMES)),
        "scores": scores,
        "mean": statistics.fmean(scores),
        "std": round(statistics.pstdev(scores), 2),
        "iou": round(both / either, 4),
        "concept_accuracy": round(named / both, 4),
    }


def main(name: str, game: str) -> None:
    with connect(None, "inference") as client:
        model = client.get_model(name)
        files = {file: client.download_model(pinned(model), file) for file in model.files}
        config = parse_config(files[CONFIG].decode())
        evaluation = evaluate(client, model, config)
    print(json.dumps(evaluation))
    shelf, key = Shelf(Store(BUNDLED), "models", "model", Model), f"{game}@1"
    if key in shelf.ids():
        if json.loads(shelf.read(key, EVALUATION))["mean"] > evaluation["mean"]:
            sys.exit(f"not bundled: the {game} that is there scores more")
        shelf.delete(key)
        shutil.rmtree(BUNDLED / "models" / key)

    # Predicates play no part in training, so the game's present ones are taken.
    config = config.model_copy(update={"predicates": built_in(game).predicates})
    graph = onnx.load_from_string(files[GRAPH])
    model = json_format.Parse(graph.metadata_props[0].value, Model())
    model.predicates = spec_text(config)
    model.action_labels[:] = config.predicates.actions if config.predicates else []
    description = json_format.MessageToJson(model, indent=None, sort_keys=True)
    onnx.helper.set_model_props(graph, {METADATA: description})
    files[GRAPH], files[CONFIG] = graph.SerializeToString(), config_text(config).encode()
    files[EVALUATION] = (json.dumps(evaluation) + "\n").encode()
    model.MergeFrom(Model(name=f"models/{game}", version=1, bundled=True, files=sorted(files)))
    model.checksum = checksum(files[GRAPH])
    model.create_time.GetCurrentTime()
    shelf.create(key, model, files)


if __name__ == "__main__":
    main(*sys.argv[1:])
