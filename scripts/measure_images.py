"""Builds the `cpu` and `train` images, and prints each one's size and time to ready.

As root on Debian, after .ci/tools: PYTHONPATH=tests python scripts/measure_images.py
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

from deploy.engine import Engine
from deploy.tools import run

STARTS = 5


def megabytes(engine: Engine, image: str) -> float:
    """Of its layers, uncompressed."""
    manifest = run(*engine.buildah, "inspect", "--type=image", "--format={{.Manifest}}", image)
    return sum(layer["size"] for layer in json.loads(manifest)["layers"]) / 1e6


def start(engine: Engine, image: str) -> tuple[float, float]:
    """Seconds until the server listens, and those of the processor."""
    began = time.perf_counter()
    with engine.serve(image, allow_anonymous=True) as container:
        seconds = time.perf_counter() - began
        return seconds, sum(sum(it.cpu_times()[:4]) for it in container.children(recursive=True))


def report(engine: Engine, image: str) -> None:
    starts = [start(engine, image) for _ in range(STARTS)]
    seconds, busy = map(statistics.median, zip(*starts, strict=True))
    size = megabytes(engine, image)
    print(f"{image}: {size:,.0f} MB, ready in {seconds:.1f} s ({busy:.1f} s of CPU)")


if __name__ == "__main__":
    engine = Engine(Path(tempfile.mkdtemp()))
    try:
        engine.build_bases()
        print(f"base: {megabytes(engine, 'python'):,.0f} MB")
        for target in ("cpu", "train"):
            engine.build_target(target, target)
            report(engine, target)
    finally:
        engine.remove()
