"""Held-out fidelity, size, labels and CPU time of each method, beside the baselines.

    python benchmarks/summarizer_fidelity.py [FOLDER]

FOLDER (by default, the samples) holds ENV-AGENT.csv, and ENV.yaml where there is a spec. Steps are
held out from ENV-AGENT.heldout.csv, or if there is none, from every third episode.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import summarizer_baselines as baselines
from threadpoolctl import threadpool_limits

import policylens_cli
from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.caps.locate import locate
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.predicates import compile_groups
from policylens_server.analysis.spec import read_spec
from policylens_server.traces.align import align
from policylens_server.traces.read import read_trace

SAMPLES = Path(policylens_cli.__file__).with_name("samples")
PER_STEP = ("states", "actions", "endings", "rewards", "values", "probabilities", "q_values")


def load(path):
    trace = read_trace(path, path.name)
    if (second := path.with_suffix(".heldout.csv")).exists():
        return trace, align(read_trace(second, second.name), trace)
    aside = Episodes(trace).of_row % 3 == 2
    arrays = {name: array for name in PER_STEP if (array := getattr(trace, name)) is not None}
    return [replace(trace, **{n: a[rows] for n, a in arrays.items()}) for rows in (~aside, aside)]


def fidelity(place, trace, test):
    """The same measure for every method: guess the commonest action of the state's node."""
    seen, unseen = place(trace.states), place(test.states)
    counts = np.zeros((max(seen.max(), unseen.max()) + 1, len(test.action_table)))
    np.add.at(counts, (seen, trace.actions), 1)
    return (counts.argmax(axis=1)[unseen] == test.actions).mean()


def compare_methods(trace, test, spec):
    """Each method's fidelity, nodes and seconds; and our summaries."""
    predicates = [p for group in compile_groups(spec, trace.features) for p in group.predicates]
    summaries = {}

    def ours(name, spec=None, **options):
        summary = summaries[name] = summarize(trace, spec, test, SummaryOptions(**options))
        return lambda states: locate(summary, states)[0], len(summary.nodes)

    methods = {
        "commonest": lambda: (lambda states: np.zeros(len(states), int), None),
        "`auto`": lambda: ours("no spec"),
        "`auto`, spec": lambda: ours("spec", spec),
        "`policy-tree`, 10": lambda: ours("10", method=pb.SUMMARY_METHOD_POLICY_TREE, nodes=10),
        "`cltree`": lambda: ours("cltree", method=pb.SUMMARY_METHOD_CLTREE),
        "Topin, Veloso": lambda: baselines.topin_veloso(trace, predicates),
        "Zahavy": lambda: baselines.zahavy(trace),
        "8-leaf tree": lambda: baselines.greedy_tree(trace, 8),
        "forest": lambda: baselines.forest(trace),
    }
    results = {}
    for name, method in methods.items():
        start = time.process_time()
        place, nodes = method()
        seconds = time.process_time() - start
        results[name] = fidelity(place, trace, test), nodes, seconds
    return results, summaries, predicates


def compare_labels(trace, summaries, predicates):
    """For each way to label a graph: every node's words, and whether they tell it apart."""
    labels = {"ours, no spec": [node.label for node in summaries["no spec"].nodes]}
    if predicates:
        graph = summaries["spec"]
        nodes = locate(graph, trace.states)[0]
        labels["ours, spec"] = [node.label for node in graph.nodes]
        labels["Algorithm 1 as printed"] = [node.description for node in graph.nodes]
        labels["Hayes and Shah"] = [
            baselines.hayes_shah(predicates, trace.states[nodes == node.id]) for node in graph.nodes
        ]
    return {
        way: [(len(text.split()), not text, bool(text) and texts.count(text) > 1) for text in texts]
        for way, texts in labels.items()
    }


def table(rows):
    print(
        "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])
    )
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=SAMPLES)
    folder = parser.parse_args().folder
    results, labels, ours = {}, {}, {"no spec": [], "spec": []}
    for path in sorted(path for path in folder.glob("*.csv") if "." not in path.stem):
        spec_path = folder / f"{path.stem.rpartition('-')[0]}.yaml"
        spec = read_spec(spec_path.read_bytes()) if spec_path.exists() else pb.PredicateSpec()
        trace, test = load(path)
        results[path.stem], summaries, predicates = compare_methods(trace, test, spec)
        for way, nodes in compare_labels(trace, summaries, predicates).items():
            labels.setdefault(way, []).extend(nodes)
        for kind in ("no spec", "spec") if predicates else ("no spec",):
            ours[kind].append(summaries[kind])

    methods = list(next(iter(results.values())))
    rows = [["Fidelity (nodes)", *methods]]
    for name, result in results.items():
        rows.append([name, *(f"{f:.3f}" + (f" ({n})" if n else "") for f, n, _ in result.values())])
    for title, part, digits in (("mean", 0, 3), ("mean CPU seconds", 2, 2)):
        means = (np.mean([result[m][part] for result in results.values()]) for m in methods)
        rows.append([title, *(f"{mean:.{digits}f}" for mean in means)])
    table(rows)

    rows = [["Labels", "mean words", "most words", "nodes with none", "nodes that read alike"]]
    for way, nodes in labels.items():
        words, empty, alike = np.transpose(nodes)
        shares = f"{empty.mean():.0%}", f"{alike.mean():.0%}"
        rows.append([way, f"{words[words > 0].mean():.1f}", str(words.max()), *shares])
    table(rows)

    rows = [["Our labels", "mean truth", "least truth", "fidelity", "fidelity by labels alone"]]
    for kind, summaries in ours.items():
        if summaries:
            truth = [node.label_truth for summary in summaries for node in summary.nodes]
            both = np.mean([(s.fidelity.graph, s.fidelity.labels) for s in summaries], axis=0)
            rows.append([kind, *(f"{x:.3f}" for x in (np.mean(truth), min(truth), *both))])
    table(rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
