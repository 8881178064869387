"""Time and peak memory of the whole `policylens summarize` command, private server included.

    python benchmarks/summarizer_speed.py [TRACE...]

Without arguments it runs a sample, then made-up traces of 8 features up to a million steps.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import policylens_cli

SAMPLES = Path(policylens_cli.__file__).with_name("samples")
EPISODE_STEPS = 250


def write_trace(path, steps):
    """Random walks, and actions sampled from a small random network."""
    random = np.random.default_rng(0)
    first, second = random.normal(size=(8, 16)) / 3, random.normal(size=(16, 5))
    moves = random.normal(size=(steps // EPISODE_STEPS, EPISODE_STEPS, 8)) / 10
    states = moves.cumsum(axis=1).reshape(steps, 8)
    outputs = np.tanh(states @ first) @ second
    chances = np.exp(outputs[:, :4]) / np.exp(outputs[:, :4]).sum(axis=1, keepdims=True)
    np.savez(
        path,
        observations=states,
        actions=(chances.cumsum(axis=1)[:, :3] < random.random((steps, 1))).sum(axis=1),
        rewards=random.normal(size=steps),
        values=outputs[:, 4],
        probabilities=chances,
        terminated=np.arange(1, steps + 1) % EPISODE_STEPS == 0,
    )


def measure(folder, trace, *options, runs=1):
    """Prints the median of `runs`."""
    environment = {name: value for name, value in os.environ.items() if "POLICYLENS" not in name}
    command = [sys.executable, "-m", "policylens_cli", "summarize", trace.resolve(), *options]
    results = []
    for _ in range(runs):
        start = time.perf_counter()
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment | {"POLICYLENS_STORE": str(folder / "store")},
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                sys.exit(log.read().decode())
        cpu = usage.ru_utime + usage.ru_stime
        results.append((time.perf_counter() - start, cpu, usage.ru_maxrss / 1024))
    wall, cpu, memory = np.median(results, axis=0)
    words = " ".join(Path(option).name for option in options)
    print(
        f"| {trace.name} | `{words}` | {wall:.2f} s | {cpu:.2f} s | {memory:.0f} MB |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="*")
    traces = parser.parse_args().traces
    print("| Trace | Options | Wall | CPU | Peak memory |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for trace in traces:
            for method in ("auto", "cltree"):
                measure(folder, trace, "--method", method, "--out", "graph.json")
        if traces:
            return
        sample, spec = SAMPLES / "mountaincar-ppo.csv", SAMPLES / "mountaincar.yaml"
        for kind in ("json", "png", "html"):
            measure(folder, sample, "--predicates", spec, "--out", f"graph.{kind}", runs=3)
        for steps in (2_000, 100_000, 1_000_000):
            # A child's peak memory starts from its parent's, so make the trace in another child.
            trace = folder / f"{steps}-steps.npz"
            maker = multiprocessing.Process(target=write_trace, args=(trace, steps))
            maker.start()
            maker.join()
            measure(folder, trace, "--out", "graph.json")
            if steps == 100_000:
                measure(folder, trace, "--method", "cltree", "--out", "graph.json")


if __name__ == "__main__":
    main()
