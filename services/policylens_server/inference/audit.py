"""Runs an audit on a stored model, yielding its progress and then its report."""

from collections.abc import Iterator

import numpy as np

from policylens.v1 import audit_pb2 as api
from policylens.v1.inference_pb2 import Explanation
from policylens.v1.jobs_pb2 import Progress
from policylens_server import npz
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import parse_config
from policylens_server.errors import InvalidInputError
from policylens_server.inference.replies import fill_patches
from policylens_server.models.contract import CONFIG, WEIGHTS
from policylens_server.models.registry import key_of
from policylens_server.policies.audit import saliency
from policylens_server.policies.audit.cases import Case, played_cases, still_case
from policylens_server.policies.audit.report import JACOBIAN, Audit
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.policy import Policy
from policylens_server.render.audit_figure import audit_figure
from policylens_server.rpc.host import Host
from policylens_server.storage.annotation_sets import AnnotationSets

DEFAULT_CASES, MAX_CASES = 30, 1000
PICTURED = 3


def run_audit(host: Host, policy: Policy, request: api.AuditRequest) -> Iterator[api.AuditResponse]:
    model, count = policy.model, request.decisions or DEFAULT_CASES
    if not isinstance(policy, FramePolicy):
        raise InvalidInputError(
            f"an audit is of frames, but {model.name} reads feature vectors: see `reliance`"
        )
    if not 0 < count <= MAX_CASES:
        raise InvalidInputError(f"decisions must be from 1 to {MAX_CASES:,}")
    report = api.AuditReport(model=f"models/{key_of(model)}")
    yield api.AuditResponse(progress=Progress(stage="gathering frames"))
    cases = _gather(host, policy, request, count, report)
    audit = Audit(policy, cases, request.seed)
    if WEIGHTS in model.files and saliency.can_differentiate():
        yield api.AuditResponse(progress=Progress(stage="taking gradients"))
        config, weights = (host.models.read(model, file) for file in (CONFIG, WEIGHTS))
        histories = [case.frames for case in cases]
        audit.maps[JACOBIAN] = list(saliency.from_jacobian(model, config, weights, histories))
    elif not model.HasField("imported"):
        report.notes.append(
            "The Jacobian baseline needs the `train` extra and the model's weights."
        )
    for index in range(len(cases)):
        yield api.AuditResponse(progress=Progress(stage="probing", done=index, total=len(cases)))
        audit.probe(index)
    audit.fill(report)
    report.figure = _figure(audit)
    yield api.AuditResponse(report=report)


def _gather(
    host: Host, policy: FramePolicy, request: api.AuditRequest, count: int, report: api.AuditReport
) -> list[Case]:
    model, grid = policy.model, policy.grid
    if request.annotation_set:
        report.notes.append("The frames are the annotation set's, each its own history.")
        packed = AnnotationSets(host.store).labels(request.annotation_set, model.concepts, grid)
        arrays = npz.unpack(packed)
        cases = [still_case(policy, frame) for frame in arrays["frames"][:count]]
        for case, labels in zip(cases, grid.concepts(arrays["labels"][:count]), strict=True):
            case.labels = labels
        return cases
    cases = played_cases(policy, count, request.seed)
    if CONFIG in model.files:
        concepts = parse_config(host.models.read(model, CONFIG).decode()).concepts
        if all(concept.rules for concept in concepts):
            report.notes.append("The labels are rule-labelled, by colour. No user study was run.")
            for case in cases:
                case.labels = grid.concepts(label_pixels(case.frames[-1:], concepts))[0]
            return cases
    report.notes.append("The model has no colour rules: give annotations to measure alignment.")
    return cases


def _figure(audit: Audit) -> bytes:
    policy, rows = audit.policy, []
    for index in np.unique(np.linspace(0, len(audit.cases) - 1, PICTURED + 2).astype(int)[1:-1]):
        case = audit.cases[index]
        explanation = Explanation(action=int(case.decision.logits.argmax()))
        fill_patches(explanation.patches, case.decision.seen)
        maps = {name: maps[index] for name, maps in audit.maps.items()}
        rows.append((case.frames[-1], explanation, maps))
    return audit_figure(policy.model, rows)
