"""What `policylens play` costs, by the length of the game.

python benchmarks/play.py [MODEL] [--steps N...]
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="enduro@2")
    parser.add_argument("--steps", type=int, nargs="+", default=[2000, 27_000], help="at most")
    arguments = parser.parse_args()
    print("| Steps | report.html, MB | Peak memory, MB | Seconds |")
    for most in arguments.steps:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "policylens_cli", "play", arguments.model]
            began = time.perf_counter()
            with subprocess.Popen(
                [*command, "--max-steps", str(most), "--out", out], stdout=subprocess.DEVNULL
            ) as process:
                peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024  # the server is in it too
            seconds, page = time.perf_counter() - began, Path(out, "report.html").stat().st_size
            with Path(out, "trace.csv").open() as trace:
                steps = len(list(csv.DictReader(trace)))
        print(f"| {steps:,} | {page / 1e6:.1f} | {peak / 1e6:.0f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
