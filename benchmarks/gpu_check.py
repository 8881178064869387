"""Compares CUDA with the CPU on every bundled model, and times it. `make gpu-check` runs this."""

import sys

import numpy as np
from serving import in_process, record

from policylens_server.errors import PreconditionError
from policylens_server.explain.audit.cases import decide
from policylens_server.models.contract import to_outputs
from policylens_server.models.registry import BUNDLED
from policylens_server.runtime.engine import open_sct
from policylens_server.runtime.sessions import Runtime, choose_runtime

TOLERANCE = 1e-4
BUNDLED_GAMES = sorted({path.name.partition("@")[0] for path in BUNDLED.glob("models/*.json")})


def main() -> None:
    try:
        choose_runtime("cuda", threads=1)
    except PreconditionError as error:
        sys.exit(f"no GPU to check: {error}")
    for game in BUNDLED_GAMES:
        model, graph, frames = record(game)
        histories = [np.stack(frames[start : start + model.history]) for start in range(300)]
        # Strict, so that it fails to open if any operator would run on the CPU.
        cuda = open_sct(model, graph, Runtime("cuda", fixed_sizes=True, strict=True))
        cpu = open_sct(model, graph, Runtime())
        gap = max(
            np.abs(to_outputs(ours)[name] - to_outputs(theirs)[name]).max()
            for ours, theirs in zip(decide(cuda, histories), decide(cpu, histories), strict=True)
            for name in ("logits", "attention", "votes")
        )
        rate = in_process(cuda, frames, streams=256, seconds=3)[0]
        print(f"{game}: within {gap:.1g} of the CPU; {rate:,.0f} frames/s at batch 256")
        if not gap <= TOLERANCE:
            sys.exit(f"that is more than the {TOLERANCE:g} allowed")


if __name__ == "__main__":
    main()
