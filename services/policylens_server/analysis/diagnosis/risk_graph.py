"""A small policy graph, and how often failure follows each of its nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summary_pb2 import SUMMARY_METHOD_POLICY_TREE
from policylens_server.analysis.arrays import subsample
from policylens_server.analysis.caps.fitting import make_sample
from policylens_server.analysis.caps.graph import GraphMaker
from policylens_server.analysis.caps.locate import locate
from policylens_server.analysis.caps.summarize import SummaryOptions
from policylens_server.analysis.diagnosis.candidates import MIN_EVIDENCE, Candidate, CandidateFinder
from policylens_server.analysis.diagnosis.rules import has_plain_opposite
from policylens_server.analysis.diagnosis.significance import FAR_MORE
from policylens_server.analysis.expressions import MAX_LENGTH, parse
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Fork, Holds, Tree
from policylens_server.traces.trace import Trace

NODES = 8
STEPS = 8000  # that the tree is grown on


def add_graph(
    diagnosis: Diagnosis,
    trace: Trace,
    groups: Sequence[Group],
    finder: CandidateFinder,
    candidates: Sequence[Candidate],
) -> None:
    """Fills in `graph`, `node_risks` and each finding's `node`."""
    segments = finder.segments
    failed = segments.failed[segments.of_step]
    trace = replace(trace, values=None, q_values=None, probabilities=None)
    plain = [Group(g.name, tuple(filter(has_plain_opposite, g.predicates))) for g in groups]
    groups = [group for group in plain if group.predicates]
    tree = _tree(trace, groups, diagnosis.findings, finder.ignored)
    maker = GraphMaker(trace, groups, SummaryOptions.discount)
    diagnosis.graph.CopyFrom(maker.summary(maker.graph(tree), SUMMARY_METHOD_POLICY_TREE))
    _spell_out(diagnosis)
    nodes = locate(diagnosis.graph, trace.states)[0][segments.rows]
    for node in diagnosis.graph.nodes:
        entries = segments.entries(nodes == node.id)
        count = int(failed[entries].sum())
        sure = finder.chance.evidence(entries) > MIN_EVIDENCE + math.log(NODES)
        diagnosis.node_risks.add(
            failed_count=count,
            good_count=len(entries) - count,
            failure_likely=bool(sure and count > FAR_MORE * segments.failed.mean() * len(entries)),
        )
    for finding, candidate in zip(diagnosis.findings, candidates, strict=True):
        finding.node = int(np.bincount(nodes[candidate.failing]).argmax())


def _within(number: int) -> str:
    return f"in finding {number}"


def _spell_out(diagnosis: Diagnosis) -> None:
    """A finding's own node says what the finding is."""
    words = {_within(n): finding.situation for n, finding in enumerate(diagnosis.findings, 1)}
    for node in diagnosis.graph.nodes:
        node.clauses[:] = [words.get(clause, clause) for clause in node.clauses]
        node.label = ", ".join(node.clauses)


def _tree(
    trace: Trace, groups: Sequence[Group], findings: Sequence[Finding], ignored: set[int]
) -> Tree:
    """The first finding and the last are too rare to earn nodes, so they are given one each."""
    rest, questions = np.ones(len(trace.actions), bool), []
    for number, finding in ((1, findings[0]), (len(findings), findings[-1])):
        if 0 < len(finding.rule) <= MAX_LENGTH:
            # Other nodes are labelled by its opposite, which its own words would make a riddle.
            question = Holds(_within(number), parse(finding.rule, trace.features))
            holds = question(trace.states)
            if (rest & holds).any() and (rest & ~holds).any():
                questions.append(question)
                rest &= ~holds
    sample = make_sample(trace, subsample(np.flatnonzero(rest), STEPS), groups, ignored)
    nodes = NODES - len(questions)
    tree = sample.grow(SUMMARY_METHOD_POLICY_TREE, nodes, nodes)[-1]
    for question in reversed(questions):
        tree = Fork(question, None, tree)
    return tree
