"""Our first release's path in process, by its own benchmark, in its own venv.

Arguments: SOURCE MODEL GAMES. Each line of its input gives the seconds of a round.
"""

import json
import sys

source, name, games = sys.argv[1:]
sys.path.insert(0, f"{source}/benchmarks")
import serving  # noqa: E402

model, graph, frames = serving.record(name)
engine = serving.open_engine(model, graph, serving.Runtime())
for seconds in sys.stdin:
    print(json.dumps(serving.in_process(engine, frames, int(games), float(seconds))), flush=True)
