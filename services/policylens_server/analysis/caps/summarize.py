"""From a trace to its summary: grow, cross-validate, choose a size, and build the graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.amounts import amounts_of, notes_but_ranges
from policylens_server.analysis.arrays import Rows
from policylens_server.analysis.binning import LIVES
from policylens_server.analysis.caps.action_parts import prepared
from policylens_server.analysis.caps.fidelity import (
    Steps,
    Trial,
    beats_guessing,
    fidelity_of,
    graph_fidelity,
    label_fidelity,
    steps_of,
)
from policylens_server.analysis.caps.fitting import Method, make_sample
from policylens_server.analysis.caps.graph import GraphMaker
from policylens_server.analysis.caps.locate import MAX_NODES
from policylens_server.analysis.caps.scores import graph_score
from policylens_server.analysis.caps.teacher import Teaching, ask_model
from policylens_server.analysis.concept_features import UNITS, concept_features
from policylens_server.analysis.correlates import Relabel, echoes
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.predicates import Group, compile_groups, spec_notes
from policylens_server.analysis.tree import height, leaves_of
from policylens_server.child import ProgressCallback
from policylens_server.errors import InvalidInputError
from policylens_server.traces.align import align
from policylens_server.traces.table import listing
from policylens_server.traces.trace import Feature, Trace

READABLE_NODES = 10  # the largest graph, unless the user asks for more
OFFERED_NODES = 12  # the sizes that a report's slider covers
FOLDS = 4
ASSOCIATION = (
    "A trace shows association: the agent may act on other features that go with those in the "
    "labels. Give its model to tell them apart."
)
FIDELITY_MARGIN = 0.005  # what Eq. 4 may give up for a smaller graph


@dataclass(frozen=True)
class SummaryOptions:
    method: Method = pb.SUMMARY_METHOD_AUTO
    nodes: int = 0  # at most this many; with no height either, Eq. 4 chooses
    height: int = 0
    discount: float = 0.99
    predicates_only: bool = False  # make no cut that the spec cannot express
    part: str = ""  # of the actions, if not the whole

    def __post_init__(self) -> None:
        if self.method not in pb.SummaryMethod.values():
            raise InvalidInputError(f"there is no method {self.method}")
        for name, value in (("nodes", self.nodes), ("height", self.height)):
            if value < 0:
                raise InvalidInputError(f"{name} must be 1 or more, not {value}")
        if not 0 <= self.discount <= 1:
            raise InvalidInputError(f"the discount must be from 0 to 1, not {self.discount}")

    @property
    def methods(self) -> list[Method]:
        both: list[Method] = [pb.SUMMARY_METHOD_POLICY_TREE, pb.SUMMARY_METHOD_CLTREE]
        return [self.method] if self.method in both else both

    @property
    def most_nodes(self) -> int:
        """How large the graph may be, if the user has said."""
        by_height = 2 ** min(self.height, MAX_NODES) if self.height else 0
        return min(self.nodes or by_height, MAX_NODES)


def check_request(
    features: Sequence[Feature], steps: int, spec: pb.PredicateSpec, options: SummaryOptions
) -> tuple[Group, ...]:
    """Refuses what can be refused before reading the steps. Gives the spec's groups."""
    if steps < 2:
        raise InvalidInputError("a trace of one step has no graph; record more steps")
    groups = compile_groups(spec, features, steps)
    if options.predicates_only and not groups:
        raise InvalidInputError("to cut by predicates only, give a spec that has some")
    return groups


def summarize(
    trace: Trace,
    spec: pb.PredicateSpec | None = None,
    holdout: Trace | None = None,
    options: SummaryOptions = SummaryOptions(),
    progress: ProgressCallback = lambda done, stage: None,
    relabel: Relabel | None = None,
) -> pb.Summary:
    """With `relabel`, which asks the agent's model, no label rests on a feature that it ignores."""
    spec = spec or pb.PredicateSpec()
    groups = check_request(trace.features, len(trace.actions), spec, options)
    greedy = _is_greedy(holdout or trace)
    prepare = partial(prepared, spec=spec, part=options.part)
    tested = prepare(align(holdout, trace)) if holdout else None
    holdout = prepare(holdout) if holdout else None
    teaching = ask_model(trace, relabel, prepare) if relabel else None
    correlates = teaching.unused if teaching else echoes(trace)
    groups = _without(groups, correlates) if teaching else groups
    avoided = range(len(trace.features)) if options.predicates_only else correlates
    trace = prepare(_with_values(trace, spec, options.discount))
    if tested and tested.action_ranges != trace.action_ranges:  # one part got new ranges
        tested = align(tested, trace)
    folds, whole_episodes = Episodes(trace).folds(FOLDS)

    def run(rows: Rows, test: Steps) -> dict[Method, Trial]:
        sample = make_sample(trace, rows, groups, avoided)
        samples = dict.fromkeys(options.methods, sample)
        if teaching and pb.SUMMARY_METHOD_POLICY_TREE in samples:
            own = np.flatnonzero(np.isin(teaching.source_rows, rows))
            if len(own):
                taught = make_sample(teaching.steps, own, groups, avoided, teaching.real)
                samples[pb.SUMMARY_METHOD_POLICY_TREE] = taught
        train = Steps(sample.states, sample.actions, sample.targets.amounts)
        limits = max(OFFERED_NODES, options.most_nodes), options.height or MAX_NODES
        return {m: Trial(samples[m].grow(m, *limits), train, test) for m in options.methods}

    runs = []
    for fold in np.unique(folds).tolist():
        progress(0.5 * fold / FOLDS, "cross-validating")
        held_out = steps_of(trace, np.flatnonzero(folds == fold))
        runs.append(run(np.flatnonzero(folds != fold), held_out))
    progress(0.5, "cutting the states")
    finals = run(np.arange(len(folds)), steps_of(tested or trace))
    by_method = {m: [each[m] for each in runs] for m in finals}
    counts = {m: _choose(trace, finals[m], by_method[m], m, options) for m in finals}
    scores = {m: graph_fidelity(by_method[m], counts[m]) for m in finals}
    method = next(m for m in finals if scores[m] >= max(scores.values()) - _noise_margin(trace))
    final, trials, count = finals[method], by_method[method], counts[method]
    if not options.most_nodes and not beats_guessing(fidelity_of(trials, count, trace)):
        count = 1

    source = pb.FIDELITY_SOURCE_EPISODES if whole_episodes else pb.FIDELITY_SOURCE_STRETCHES
    if tested:
        source, trials = pb.FIDELITY_SOURCE_HOLDOUT_TRACE, [replace(final, train=steps_of(trace))]
    maker = GraphMaker(trace, groups, options.discount)
    offered = sorted({count, *range(1, len(final.trees[:OFFERED_NODES]) + 1)})
    sizes = []
    for index, nodes in enumerate(offered):
        progress(0.6 + 0.4 * index / len(offered), "labelling the graphs")
        sizes.append(maker.graph(final.tree(nodes)))
        sizes[-1].fidelity = graph_fidelity(trials, nodes)

    summary = maker.summary(sizes[offered.index(count)], method)
    summary.action_part = options.part
    summary.sizes.extend(sizes)
    summary.fidelity.CopyFrom(fidelity_of(trials, count, tested or trace))
    summary.fidelity.source = source
    summary.fidelity.labels = label_fidelity(trials, count, trace.features, groups)
    guessed = holdout or trace
    if guessed.probabilities is not None:
        hits = guessed.probabilities.argmax(axis=1) == guessed.actions
        summary.fidelity.likeliest_action = 1 if greedy else hits.mean()
    summary.notes.extend([*notes_but_ranges(trace), *_notes(summary, trace, options)])
    summary.notes.extend(_notes_on_causes(trace, correlates, teaching))
    if tested and np.array_equal(tested.states, trace.states):
        summary.notes.append("The second trace has the very same states, so it shows nothing new.")
    return summary


def _is_greedy(trace: Trace) -> bool:
    """Whether the agent always takes its likeliest action. Merging actions would hide that."""
    chances = trace.probabilities
    return chances is not None and bool((chances.argmax(axis=1) == trace.actions).all())


def _without(groups: Sequence[Group], features: set[int]) -> tuple[Group, ...]:
    """Without the predicates that speak of any of `features`."""
    kept = ([p for p in g.predicates if not p.condition.features & features] for g in groups)
    return tuple(Group(g.name, tuple(own)) for g, own in zip(groups, kept, strict=True) if own)


def _with_values(trace: Trace, spec: pb.PredicateSpec, discount: float) -> Trace:
    trace = replace(trace, states=np.asfortranarray(trace.states))  # everything reads by column
    for signal in (trace.values, trace.rewards, trace.q_values):
        if signal is not None and np.abs(signal).max() > 1e100:  # its square would overflow
            row = np.unravel_index(np.abs(signal).argmax(), signal.shape)[0]
            raise InvalidInputError(f"step {row + 1} has a value or reward beyond 1e100")
    values, notes = trace.values, spec_notes(spec, trace)
    if values is None and trace.rewards is not None:
        values = Episodes(trace).returns(trace.rewards, discount)
        notes.append(f"The trace has no values, so returns discounted by {discount:g} stand in.")
    elif values is None:
        notes.append("The trace has neither values nor rewards, so only actions shape the graph.")
    return replace(trace, values=values, notes=(*trace.notes, *notes))


def _choose(
    trace: Trace, final: Trial, trials: Sequence[Trial], method: Method, options: SummaryOptions
) -> int:
    """The number of nodes: as asked, or by Eq. 4."""
    trees = final.trees
    if options.most_nodes:
        return min(options.most_nodes, len(trees))
    counts = list(range(min(2, len(trees)), min(READABLE_NODES, len(trees)) + 1))
    if method == pb.SUMMARY_METHOD_CLTREE:  # the paper chooses among whole levels
        counts = [n for n in counts if n == len(trees) or height(trees[n]) > height(trees[n - 1])]
    else:
        # Each fold grew its own trees, so the final trees' fit to their steps counts for half.
        own = [replace(final, test=final.train)]
        fidelity = {n: (graph_fidelity(trials, n) + graph_fidelity(own, n)) / 2 for n in counts}
        enough = max(fidelity.values()) - max(FIDELITY_MARGIN, _noise_margin(trace))
        counts = [n for n in counts if fidelity[n] >= enough]

    def score(count: int) -> float:
        nodes = leaves_of(trees[count - 1], trace.states)
        return graph_score(nodes, count, trace, options.discount).score

    return min(counts, key=score)


def _noise_margin(trace: Trace) -> float:
    """A lead in fidelity that is too small to count: three steps."""
    return 3 / len(trace.actions)


def _notes_on_causes(trace: Trace, correlates: set[int], teaching: Teaching | None) -> list[str]:
    names = listing(trace.features[index].name for index in sorted(correlates))
    if teaching is None:
        echo = (
            f"Not cut on unless a predicate names it, as it only repeats the last action: {names}."
        )
        return [*[echo] * bool(correlates), ASSOCIATION]
    notes = [f"The model hardly uses these, so no label does: {names}."] if correlates else []
    if teaching.agreement < 0.8:
        what = "variance of the trace's actions" if trace.action_ranges else "trace's actions"
        notes.append(
            f"The model accounts for only {teaching.agreement:.0%} of the {what}. Unless the "
            "agent was exploring, it is another policy, and the graph's cuts do not suit this one."
        )
    return notes


def _notes(summary: pb.Summary, trace: Trace, options: SummaryOptions) -> list[str]:
    notes = []
    if summary.criticality_measure == pb.CRITICALITY_MEASURE_UNSPECIFIED and not summary.parts:
        notes.append("No node is critical: that takes action probabilities or Q-values.")
    if summary.fidelity.source == pb.FIDELITY_SOURCE_STRETCHES:
        notes.append(
            "The trace is mostly one episode, so stretches of it were held out. "
            "Fidelity may be lower on a new episode."
        )
    if LIVES in [f.name for f in trace.features] and not options.predicates_only:
        notes.append(f"States are not grouped by `{LIVES}`, unless a predicate names it.")
    if concept_features(trace.features):
        notes.append(UNITS)
    if summary.step_count < 200:
        notes.append(f"With only {summary.step_count} steps, every figure is rough.")
    if not np.ptp(amounts_of(trace) if summary.parts else trace.actions, axis=0).any():
        notes.append("The agent takes the same action at every step.")
    elif not beats_guessing(summary.fidelity) and options.nodes != 1:
        notes.append(
            "The graph guesses actions hardly better than always guessing the same one. The "
            "agent may act at random, or on something that the trace lacks; or there are too few "
            "episodes to tell."
        )
    if not np.ptp(trace.states, axis=0).any():
        notes.append("Every step has the same state, so there is one node.")
    elif len(summary.nodes) == MAX_NODES != options.nodes:
        notes.append(f"A graph has at most {MAX_NODES} nodes.")
    elif summary.sizes[-1].node_count < (options.nodes or 2) and not options.height:
        notes.append("The graph is no larger, since no further cut parts enough steps that differ.")
    return notes
