"""A small policy graph, and how often failure follows each of its nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summary_pb2 import SUMMARY_METHOD_POLICY_TREE, Summary
from policylens_server.analysis.caps.fitting import draw, thin
from policylens_server.analysis.caps.graph import GraphMaker
from policylens_server.analysis.caps.locate import FORMAT_VERSION, locate
from policylens_server.analysis.caps.summarize import SummaryOptions
from policylens_server.analysis.diagnosis.candidates import SURE, Inquiry, Suspect
from policylens_server.analysis.diagnosis.significance import FAR_MORE
from policylens_server.analysis.expressions import MAX_LENGTH, parse
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Fork, Holds, Tree
from policylens_server.traces.trace import Trace

NODES = 8
STEPS = 8000  # that the tree is grown on


def add_graph(
    diagnosis: Diagnosis,
    trace: Trace,
    groups: Sequence[Group],
    inquiry: Inquiry,
    suspects: Sequence[Suspect],
) -> None:
    """Fills in `graph`, `node_risks` and each finding's `node`."""
    spells = inquiry.spells
    failed = spells.failed[spells.of_step]
    trace = replace(trace, values=None, q_values=None, probabilities=None)
    tree = _tree(trace, groups, diagnosis.findings)
    labeller = Labeller(trace.features, trace.states, groups)
    maker = GraphMaker(trace, labeller, SummaryOptions.discount)
    graph = maker.graph(tree)
    diagnosis.graph.CopyFrom(
        Summary(
            format_version=FORMAT_VERSION,
            method=SUMMARY_METHOD_POLICY_TREE,
            step_count=diagnosis.step_count,
            episode_count=diagnosis.episode_count,
            features=diagnosis.features,
            actions=diagnosis.actions,
            outcomes=maker.outcomes,
            nodes=graph.nodes,
            edges=graph.edges,
            tree=graph.tree,
        )
    )
    nodes = locate(diagnosis.graph, trace.states)[0][spells.rows]
    for node in graph.nodes:
        entries = spells.entries(nodes == node.id)
        count = int(failed[entries].sum())
        sure = inquiry.chance.evidence(entries) > SURE + math.log(NODES)
        diagnosis.node_risks.add(
            failed_count=count,
            good_count=len(entries) - count,
            failure_likely=bool(sure and count > FAR_MORE * spells.failed.mean() * len(entries)),
        )
    for finding, suspect in zip(diagnosis.findings, suspects, strict=True):
        finding.node = int(np.bincount(nodes[suspect.failing]).argmax())


def _tree(trace: Trace, groups: Sequence[Group], findings: Sequence[Finding]) -> Tree:
    """The first finding and the last are too rare to earn nodes, so they are given one each."""
    rest, questions = np.ones(len(trace.actions), bool), []
    for finding in (findings[0], findings[-1]):
        if len(finding.rule) <= MAX_LENGTH:
            question = Holds(finding.situation, parse(finding.rule, trace.features))
            holds = question(trace.states)
            if (rest & holds).any() and (rest & ~holds).any():
                questions.append(question)
                rest &= ~holds
    sample = draw(trace, thin(np.flatnonzero(rest), STEPS), groups)
    nodes = NODES - len(questions)
    tree = sample.grow(SUMMARY_METHOD_POLICY_TREE, nodes, nodes)[-1]
    for question in reversed(questions):
        tree = Fork(question, None, tree)
    return tree
