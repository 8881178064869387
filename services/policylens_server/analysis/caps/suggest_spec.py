"""A first predicate spec for a trace, for its user to reword."""

import itertools
import math
from collections import defaultdict

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.binning import CATEGORIES_PER_FEATURE, round_cuts
from policylens_server.analysis.caps.fitting import make_sample
from policylens_server.analysis.correlates import echoes
from policylens_server.analysis.expressions import quote
from policylens_server.analysis.predicates import action_name
from policylens_server.analysis.spec import MAX_TEXT
from policylens_server.analysis.tree import Among, Below, paths
from policylens_server.analysis.wording import Range, Scale, spoken
from policylens_server.traces.trace import Trace

NODES = 8
MOST_FEATURES = 16


def suggest_spec(trace: Trace) -> pb.PredicateSpec:
    """A group for each feature, cut where a small policy tree cuts it, or else in thirds."""
    sample = make_sample(trace, np.arange(len(trace.actions)), (), echoes(trace))
    tree = sample.grow(pb.SUMMARY_METHOD_POLICY_TREE, NODES, NODES)[-1]
    cuts: dict[int, set[float]] = defaultdict(set)
    for question, _ in itertools.chain.from_iterable(paths(tree)):
        if isinstance(question, Below | Among):
            cuts[question.feature] |= {question.threshold} if isinstance(question, Below) else set()

    spec = pb.PredicateSpec()
    if trace.action_ranges:
        spec.actions.update(dict(enumerate(trace.action_ranges.names)))
    else:
        spec.actions.update({one.number: action_name(one, spec) for one in trace.action_table})
    used_texts: set[str] = set()
    wanted = sorted(range(len(trace.features)), key=lambda index: index not in cuts)
    for index in sorted(wanted[:MOST_FEATURES]):
        if not (predicates := _predicates(trace, index, cuts[index])):
            continue
        group = spec.groups.add(name=spoken(trace.features[index]))
        for text, when in predicates:
            text = text[: MAX_TEXT - 10]
            text += f" ({len(used_texts)})" if text.casefold() in used_texts else ""
            used_texts.add(text.casefold())
            group.predicates.add(text=text, when=when)
    return spec


def _predicates(trace: Trace, index: int, cuts: set[float]) -> list[tuple[str, str]]:
    feature, values = trace.features[index], trace.states[:, index]
    if values.min() == values.max():
        return []
    if feature.categories:
        common = np.argsort(-np.bincount(values.astype(np.intp)), kind="stable")
        names = (feature.categories[code] for code in sorted(common[:CATEGORIES_PER_FEATURE]))
        return [(f"{spoken(feature)} is {n}", f"{quote(feature.name)} == {n!r}") for n in names]
    if not cuts:
        options = [cut for cut, _ in round_cuts(values, 9)]
        cuts = {options[len(options) // 3], options[2 * len(options) // 3]}
    scale = Scale(feature, values)
    edges = itertools.pairwise([-math.inf, *sorted(cuts), math.inf])
    spans = [Range(index, low, high) for low, high in edges]
    return [(scale.words(span), scale.expression(span)) for span in spans]
