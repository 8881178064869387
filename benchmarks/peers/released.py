"""The last release's path in process, by its own benchmark, in its own venv.

Arguments: SOURCE MODEL (changes | frames). Each line of its input gives the seconds of a round.
"""

import asyncio
import json
import sys

source, name, given = sys.argv[1:]
sys.path.insert(0, f"{source}/benchmarks")
import serving  # noqa: E402

model, graph, frames = serving.record(name)
engine = serving.SplitEngine(model, graph, serving.Runtime())
play_round = serving.in_process(getattr(serving, f"from_{given}")(engine, frames), serving.GAMES)
for seconds in sys.stdin:
    print(json.dumps(asyncio.run(play_round(float(seconds)))), flush=True)
