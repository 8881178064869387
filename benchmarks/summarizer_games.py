"""The fidelity of the graphs of played games, beside a ten-leaf tree on the same folds.

policylens play pong@2 --episodes 8 --out pong
python benchmarks/summarizer_games.py pong [MORE FOLDERS] [--max-steps N]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from summarizer_fidelity import PER_STEP, table

from policylens_server.analysis.caps.summarize import FOLDS, SummaryOptions, summarize
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.predicates import with_names
from policylens_server.analysis.spec import read_spec
from policylens_server.traces.read import read_trace
from policylens_server.traces.trace import Ending


def shortened(trace, most):
    episodes = Episodes(trace)
    ages = np.arange(len(trace.actions)) - episodes.first_rows[episodes.of_row]
    trace = replace(trace, endings=np.where(ages == most - 1, Ending.TRUNCATED, trace.endings))
    arrays = {name: array for name in PER_STEP if (array := getattr(trace, name)) is not None}
    return replace(trace, **{name: array[ages < most] for name, array in arrays.items()})


def greedy_tree(trace):
    folds, hits = Episodes(trace).folds(FOLDS)[0], []
    for fold in np.unique(folds):
        tree, aside = DecisionTreeClassifier(max_leaf_nodes=10, random_state=0), folds == fold
        tree.fit(trace.states[~aside], trace.actions[~aside])
        hits.append(tree.predict(trace.states[aside]) == trace.actions[aside])
    return np.concatenate(hits).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--max-steps", type=int, default=10**9)
    arguments = parser.parse_args()
    rows = [["Game", "Steps", "commonest", "predicates only", "10-leaf tree", "ours", "by labels"]]
    for folder in arguments.folders:
        trace = shortened(read_trace(folder / "trace.csv", "trace.csv"), arguments.max_steps)
        spec = read_spec((folder / "predicates.yaml").read_bytes())
        ours = summarize(trace, spec).fidelity
        strict = summarize(trace, spec, options=SummaryOptions(predicates_only=True)).fidelity
        tree = greedy_tree(with_names(trace, spec))
        figures = ours.commonest_action, strict.graph, tree, ours.graph, ours.labels
        rows.append([folder.name, f"{len(trace.actions):,}", *(f"{x:.3f}" for x in figures)])
    table(rows)


if __name__ == "__main__":
    main()
