"""Evaluates a trained model, and bundles it with the package if it beats the one there.

python scripts/bundle.py MODEL GAME     # MODEL is in POLICYLENS_STORE; GAME is such as `pong`
"""

import json
import shutil
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

import policylens
from policylens.atari import play
from policylens.models import pinned
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import built_in, config_text, parse_config
from policylens_server.configs.schema import GameConfig
from policylens_server.explain.audit.measures import iou
from policylens_server.models.contract import grid_of
from policylens_server.models.description import from_metadata, to_metadata
from policylens_server.models.registry import BUNDLED, CONFIG, GRAPH
from policylens_server.storage.collection import Collection, checksum
from policylens_server.storage.store import Store

EVALUATION = "evaluation.json"
GAMES = 10


def evaluate(client: policylens.Client, model: Model, config: GameConfig) -> dict[str, object]:
    """Scores of whole games, and the kept patches against the rules on every fifth frame."""

    def one_game(seed: int) -> tuple[float, list[np.ndarray]]:
        score, pairs = 0.0, []
        for index, step in enumerate(play(client, model, seed)):
            score += step.reward
            if index % 5 == 0:
                e = step.explanation
                seen = (1 + e.attention.argmax(-1)).astype(np.uint8) * (e.mask > 0)
                ruled = grid_of(model).concepts(label_pixels(step.frame[None], config.concepts))
                pairs.append(np.stack([seen.ravel(), ruled[0]]))
        return score, pairs

    with ThreadPoolExecutor(GAMES) as pool:
        scores, pairs = zip(*pool.map(one_game, range(GAMES)), strict=True)
    seen, ruled = np.concatenate(pairs).swapaxes(0, 1)
    both = (seen > 0) & (ruled > 0)
    return {
        "seeds": list(range(GAMES)),
        "scores": scores,
        "mean": statistics.fmean(scores),
        "std": round(statistics.pstdev(scores), 2),
        "iou": round(iou(seen > 0, ruled > 0), 4),
        "concept_accuracy": round(float(np.mean(seen[both] == ruled[both])), 4),
    }


def main(name: str, game: str) -> None:
    with connect(None, "inference") as client:
        model = client.get_model(name)
        files = {file: client.download_model(pinned(model), file) for file in model.files}
        config = parse_config(files[CONFIG].decode())
        evaluation = evaluate(client, model, config)
    print(json.dumps(evaluation))
    collection, key = Collection(Store(BUNDLED), "models", "model", Model), f"{game}@1"
    if key in collection.ids():
        if json.loads(collection.read(key, EVALUATION))["mean"] > evaluation["mean"]:
            sys.exit(f"not bundled: the {game} that is there scores more")
        collection.delete(key)
        shutil.rmtree(BUNDLED / "models" / key)

    # Predicates play no part in training, so the game's present ones are taken.
    config = config.model_copy(update={"predicates": built_in(game).predicates})
    graph = onnx.load_from_string(files[GRAPH])
    model = from_metadata({entry.key: entry.value for entry in graph.metadata_props})
    model.predicates = config.predicates.text() if config.predicates else ""
    model.action_labels[:] = config.predicates.actions if config.predicates else []
    onnx.helper.set_model_props(graph, to_metadata(model))
    files[GRAPH], files[CONFIG] = graph.SerializeToString(), config_text(config).encode()
    files[EVALUATION] = (json.dumps(evaluation) + "\n").encode()
    model.MergeFrom(Model(name=f"models/{game}", version=1, bundled=True, files=sorted(files)))
    model.checksum = checksum(files[GRAPH])
    model.create_time.GetCurrentTime()
    collection.create(key, model, files)


if __name__ == "__main__":
    main(*sys.argv[1:])
