"""Peak memory of a server, and of its children, while it takes and summarizes a wide trace.

python benchmarks/summarizer_memory.py [STEPS FEATURES]      # Linux only
"""

import re
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import policylens


def measure(server: psutil.Process, name: str, work):
    """Samples resident memory every 10 ms. The time is CPU time."""
    done, peaks = threading.Event(), np.zeros(3)

    def watch() -> None:
        while not done.wait(0.01):
            with suppress(psutil.NoSuchProcess):
                own = server.memory_info().rss
                children = sum(child.memory_info().rss for child in server.children())
                np.maximum(peaks, [own, children, own + children], out=peaks)

    started = sum(server.cpu_times()[:4])
    threading.Thread(target=watch).start()
    try:
        return work()
    finally:
        done.set()
        seconds = sum(server.cpu_times()[:4]) - started
        own, children, both = peaks / 1e6
        print(
            f"{name}: server {own:.0f} MB, child {children:.0f}, both {both:.0f}; {seconds:.0f} s"
        )


def main(steps: int = 25_000, features: int = 1_990) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "wide.npz"
        states = np.random.default_rng(0).standard_normal((steps, features), np.float32)
        actions = (states[:, 7] > 0.5) + 2 * (states[:, -1] > 0)
        np.savez(
            path, observations=states, actions=actions, terminated=np.arange(steps) % 100 == 99
        )
        command = [sys.executable, "-m", "policylens_cli", "serve", "summarizer", "--port", "0"]
        server = psutil.Popen([*command, "--store", folder], stderr=subprocess.PIPE, text=True)
        try:
            address = next(
                filter(None, map(re.compile(r"serving .* on (\S+)").search, server.stderr))
            )[1]
            with policylens.Client(address) as client:
                trace = measure(server, "upload", lambda: client.upload_trace(path))
                summary = measure(server, "summary", lambda: client.summarize(trace))
                measure(server, "locate", lambda: client.locate(summary, path))
            print(f"{len(summary.nodes)} nodes, fidelity {summary.fidelity.graph:.3f}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
