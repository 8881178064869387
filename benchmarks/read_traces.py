"""CPU time and peak memory to read a trace of 8 features in each format.

    python benchmarks/read_traces.py [--steps 1000000]

Each file is read by a fresh process, so the figures include its imports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

EPISODE_STEPS = 500
READ = """
import resource, sys, time
from pathlib import Path
from policylens_server.traces.read import read_trace
path = Path(sys.argv[1])
assert read_trace(path, path.name).states.shape == (int(sys.argv[2]), 8)
status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
child = resource.getrusage(resource.RUSAGE_CHILDREN)  # some formats are read in a child process
seconds = time.process_time() + child.ru_utime + child.ru_stime
kilobytes = max(int(status["VmHWM"].split()[0]), child.ru_maxrss)
print(f"{seconds:.2f} s | {kilobytes / 1024:.0f} MB")
"""


def write_files(folder, steps):
    random = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(steps), EPISODE_STEPS)
    observations = random.normal(size=(steps, 8))
    rest = {
        "actions": random.integers(4, size=steps),
        "rewards": random.normal(size=steps),
        "values": random.normal(size=steps),
        "terminations": step == EPISODE_STEPS - 1,
        "truncations": np.zeros(steps, bool),
    }
    features = {f"x{i}": column for i, column in enumerate(observations.T)}
    table = pa.table({"episode": episode, "step": step, **features, **rest})
    pyarrow.csv.write_csv(table, folder / "trace.csv")
    pyarrow.parquet.write_table(table, folder / "trace.parquet")
    with (folder / "trace.jsonl").open("w") as file:
        for batch in table.to_batches(10_000):
            file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())
    np.savez(folder / "trace.npz", episode=episode, step=step, observations=observations, **rest)
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        file.update({"observations": observations, **rest})
    with h5py.File(folder / "minari.hdf5", "w") as file:
        for number, start in enumerate(range(0, steps, EPISODE_STEPS)):
            rows = slice(start, start + EPISODE_STEPS)
            group = file.create_group(f"episode_{number}")
            group["observations"] = np.pad(observations[rows], [(0, 1), (0, 0)])
            group.update({name: column[rows] for name, column in rest.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), steps)
        print("| File | Size | CPU time | Peak memory |\n|---|---|---|---|")
        for path in sorted(Path(folder).iterdir()):
            command = [sys.executable, "-c", READ, str(path), str(steps)]
            figures = subprocess.check_output(command, text=True).strip()
            print(f"| {path.name} | {path.stat().st_size / 1e6:.1f} MB | {figures} |", flush=True)


if __name__ == "__main__":
    main()
