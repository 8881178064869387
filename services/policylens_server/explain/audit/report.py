"""Runs an audit, yielding its progress and then its report."""

import io
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from policylens.patches import Indices
from policylens.v1 import audit_pb2 as api
from policylens.v1.inference_pb2 import ExplainOptions, Explanation
from policylens.v1.jobs_pb2 import Progress
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import parse_config
from policylens_server.errors import InvalidInputError
from policylens_server.explain.audit import measures, saliency
from policylens_server.explain.audit.cases import Case, decide, own_play
from policylens_server.explain.objects import Decision, Floats
from policylens_server.inference.replies import Replier
from policylens_server.models.registry import CONFIG, WEIGHTS, key_of
from policylens_server.render.audit_figure import audit_figure
from policylens_server.rpc.host import Host
from policylens_server.runtime.engine import Engine
from policylens_server.storage.annotation_sets import AnnotationSets

DEFAULT_CASES, MAX_CASES = 30, 1000
PICTURED = 3
VOTES, JACOBIAN, PERTURBATION = "votes", "jacobian", "perturbation"


def run_audit(host: Host, engine: Engine, request: api.AuditRequest) -> Iterator[api.AuditResponse]:
    model, count = engine.model, request.decisions or DEFAULT_CASES
    if not 0 < count <= MAX_CASES:
        raise InvalidInputError(f"decisions must be from 1 to {MAX_CASES:,}")
    report = api.AuditReport(model=f"models/{key_of(model)}")
    yield api.AuditResponse(progress=Progress(stage="gathering frames"))
    cases = _gather(host, engine, request, count, report)
    histories = [case.frames for case in cases]
    decisions = decide(engine, histories)

    maps = {VOTES: [saliency.from_votes(engine, decision) for decision in decisions]}
    if WEIGHTS in model.files and saliency.can_differentiate():
        yield api.AuditResponse(progress=Progress(stage="taking gradients"))
        config, weights = (host.models.read(model, file) for file in (CONFIG, WEIGHTS))
        maps[JACOBIAN] = list(saliency.from_jacobian(config, weights, histories))
    else:
        report.notes.append(
            "The Jacobian baseline needs the `train` extra and the model's weights."
        )
    maps[PERTURBATION] = []
    curves, rng = defaultdict(list), np.random.default_rng(request.seed)
    for index, (frames, decision) in enumerate(zip(histories, decisions, strict=True)):
        yield api.AuditResponse(progress=Progress(stage="probing", done=index, total=len(cases)))
        maps[PERTURBATION].append(saliency.from_perturbation(engine, frames, decision))
        orders = {
            method: np.argsort(-scores[index], kind="stable") for method, scores in maps.items()
        }
        for method, order in (orders | _random_orders(engine, decision, rng)).items():
            action = int(decision.logits.argmax())
            curves[method].append(measures.deletion_curve(engine, frames, action, order))

    report.decisions = len(cases)
    for method, curve in curves.items():
        mean = np.mean(curve, axis=0)
        report.methods.add(name=method, probabilities=mean.tolist(), fall=mean[0] - mean[1:].mean())
    _add_alignment(report, engine, cases, decisions, maps)
    report.figure = _figure(engine, cases, decisions, maps)
    yield api.AuditResponse(report=report)


def _gather(
    host: Host, engine: Engine, request: api.AuditRequest, count: int, report: api.AuditReport
) -> list[Case]:
    model, grid = engine.model, engine.grid
    if request.annotation_set:
        report.notes.append("The frames are the annotation set's, each its own history.")
        packed = AnnotationSets(host.store).labels(request.annotation_set, model.concepts, grid)
        arrays = np.load(io.BytesIO(packed))
        pairs = zip(arrays["frames"][:count], grid.concepts(arrays["labels"][:count]), strict=True)
        return [Case(np.stack([frame] * model.history), labels) for frame, labels in pairs]
    histories = own_play(engine, count, request.seed)
    if CONFIG in model.files:
        concepts = parse_config(host.models.read(model, CONFIG).decode()).concepts
        if all(concept.rules for concept in concepts):
            report.notes.append("The labels are rule-labelled, by colour. No user study was run.")
            return [Case(h, grid.concepts(label_pixels(h[-1:], concepts))[0]) for h in histories]
    report.notes.append("The model has no colour rules: give annotations to measure alignment.")
    return [Case(history, None) for history in histories]


def _random_orders(
    engine: Engine, decision: Decision, rng: np.random.Generator
) -> dict[str, Indices]:
    order = rng.permutation(engine.grid.size)
    masked = measures.concepts_seen(decision, engine.grid.size)[order] == 0
    return {"random kept": order[np.argsort(masked, kind="stable")], "random": order}


def _add_alignment(
    report: api.AuditReport,
    engine: Engine,
    cases: list[Case],
    decisions: list[Decision],
    maps: dict[str, list[Floats]],
) -> None:
    labels = np.array([case.labels for case in cases if case.labels is not None])
    if not len(labels):
        return
    seen = np.stack([measures.concepts_seen(decision, engine.grid.size) for decision in decisions])
    report.mask_iou = measures.iou(seen > 0, labels > 0)
    report.concepts.extend(measures.audit_concepts(engine.model.concepts, seen, labels))
    for method in report.methods:
        if method.name in maps:
            marked = list(map(measures.strongest, maps[method.name], (labels > 0).sum(1)))
            method.iou = measures.iou(np.stack(marked), labels > 0)


def _figure(
    engine: Engine, cases: list[Case], decisions: list[Decision], maps: dict[str, list[Floats]]
) -> bytes:
    rows = []
    for index in np.unique(np.linspace(0, len(cases) - 1, PICTURED + 2).astype(int)[1:-1]):
        frame, explanation = cases[index].frames[-1], Explanation()
        Replier(engine, ExplainOptions()).fill(explanation, decisions[index], frame)
        rows.append((frame, explanation, {name: scores[index] for name, scores in maps.items()}))
    return audit_figure(engine.model, rows)
