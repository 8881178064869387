"""Our first release's path in process, by its own benchmark, in its own venv.

Arguments: SOURCE MODEL GAMES SECONDS ROUNDS.
"""

import json
import sys

source, name, games, seconds, rounds = sys.argv[1:]
sys.path.insert(0, f"{source}/benchmarks")
import serving  # noqa: E402

model, graph, frames = serving.record(name)
engine = serving.open_engine(model, graph, serving.Runtime())
results = [
    serving.in_process(engine, frames, int(games), float(seconds)) for _ in range(int(rounds))
]
print(json.dumps(results))
