"""Imports each policy in a folder with no options, and checks it against its trace.

    python benchmarks/exports.py FOLDER [--only NAME ...] [--steps N] [--verbose]

Each NAME.npz has the `observations` and `actions` of one episode. Its policy is NAME.onnx, or the
one ONNX file in the folder NAME. A NAME.deploy.yaml or NAME.yaml is given as its terms if you add
--terms. Times are the processor time of a decision in a stream, client and server together.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import policylens
from policylens_server.serve import private_server
from policylens_server.settings import Settings

TOLERANCE = 1e-3


def measure(client: policylens.Client, trace: Path, options: argparse.Namespace) -> str:
    stem = trace.with_suffix("")
    policy = next(stem.glob("*.onnx")) if stem.is_dir() else trace.with_suffix(".onnx")
    terms = next(trace.parent.glob(f"{stem.name}.*yaml"), None) if options.terms else None
    model = client.import_policy(
        policy, "policy", states=trace, terms=terms, quiet=not options.verbose
    )
    steps = np.load(trace)
    pairs = list(zip(steps["observations"], steps["actions"], strict=True))[: options.steps]
    right, gaps, times = 0, [], {}
    for fields in ((), ("action",)):
        with client.stream(f"policy@{model.version}", fields=fields) as stream:
            for state, action in pairs:
                start = time.process_time()
                e = stream.explain(state)
                times.setdefault(fields, []).append(1000 * (time.process_time() - start))
                if not fields:
                    right += np.allclose(e.action, action, TOLERANCE, TOLERANCE)
                    gaps.append(np.abs(e.bias + e.concept_votes.sum(0) - e.logits).max())
    explained, plain = map(statistics.median, times.values())
    return (
        f"{len(model.imported.features):,} | {len(model.concepts):,} | {right} of {len(pairs)} | "
        f"{max(gaps):.0e} | {explained:.1f} | {plain:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", default=[""], help="parts of the files' names")
    parser.add_argument("--steps", type=int, help="of each trace; all by default")
    parser.add_argument("--terms", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="print how each file was read")
    options = parser.parse_args()
    print(
        "| File | Values | Votes | Right actions | Error of the sum | ms, explained | ms, action |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as store,
        private_server(Settings(store=store)) as address,
    ):
        for trace in sorted(options.folder.glob("*.npz")):
            if any(part in trace.stem for part in options.only):
                with policylens.Client(address) as client:
                    try:
                        result = measure(client, trace, options)
                    except policylens.PolicyLensError as error:
                        result = f"refused: {' '.join(error.message.split())}"
                print(f"| {trace.stem} | {result} |", flush=True)


if __name__ == "__main__":
    main()
