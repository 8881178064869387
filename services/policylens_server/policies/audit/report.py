"""Gathers an audit's measurements, case by case, into its report."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from policylens.v1.audit_pb2 import AuditReport
from policylens_common.patches import Indices
from policylens_server.explain import alignment
from policylens_server.models.contract import Decision, Floats
from policylens_server.policies.audit import saliency
from policylens_server.policies.audit.cases import Case, deletion_curve
from policylens_server.policies.audit.typical import lowered_by_typical_states
from policylens_server.policies.frames import FramePolicy

VOTES, JACOBIAN, PERTURBATION = "votes", "jacobian", "perturbation"


class Audit:
    """Add any other method's maps to `maps`, `probe` each case in order, and then `fill`."""

    def __init__(self, policy: FramePolicy, cases: Sequence[Case], seed: int) -> None:
        self.policy, self.cases, self.rng = policy, cases, np.random.default_rng(seed)
        self.decisions = [case.decision for case in cases]
        self.maps = {VOTES: [saliency.from_votes(policy, one) for one in self.decisions]}
        self._seconds = {VOTES: sum(case.seconds for case in cases), PERTURBATION: 0.0}
        self._curves: defaultdict[str, list[Floats]] = defaultdict(list)

    def probe(self, index: int) -> None:
        """Makes a case's perturbation map, and paints out each method's top patches."""
        case, began = self.cases[index], time.thread_time()
        perturbed = saliency.from_perturbation(self.policy, case)
        self._seconds[PERTURBATION] += time.thread_time() - began
        self.maps.setdefault(PERTURBATION, []).append(perturbed)
        orders = {name: np.argsort(-maps[index], kind="stable") for name, maps in self.maps.items()}
        for method, order in (orders | self._random_orders(case.decision)).items():
            self._curves[method].append(deletion_curve(self.policy, case, order))

    def fill(self, report: AuditReport) -> None:
        report.decisions = len(self.cases)
        for method, curves in self._curves.items():
            mean = np.mean(curves, axis=0)
            fall = mean[0] - mean[1:].mean()
            added = report.methods.add(name=method, probabilities=mean.tolist(), fall=fall)
            if method in self._seconds:
                added.seconds = self._seconds[method] / len(self.cases)
        if lowered := lowered_by_typical_states(self.policy, self.cases, self.rng):
            report.blamed = len(lowered)
            report.lowered_by_typical_state = float(np.mean(lowered))
        labels = np.array([case.labels for case in self.cases if case.labels is not None])
        if not len(labels):
            return
        size = self.policy.grid.size
        seen = np.stack([alignment.concepts_seen(one.seen, size) for one in self.decisions])
        report.mask_iou = alignment.iou(seen > 0, labels > 0)
        report.concepts.extend(alignment.audit_concepts(self.policy.model.concepts, seen, labels))
        for audited in report.methods:
            if audited.name in self.maps:
                marked = list(
                    map(alignment.strongest, self.maps[audited.name], (labels > 0).sum(1))
                )
                audited.iou = alignment.iou(np.stack(marked), labels > 0)

    def _random_orders(self, decision: Decision) -> dict[str, Indices]:
        order = self.rng.permutation(self.policy.grid.size)
        masked = alignment.concepts_seen(decision.seen, len(order))[order] == 0
        return {"random kept": order[np.argsort(masked, kind="stable")], "random": order}
