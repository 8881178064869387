"""The work that reads whole traces, in the form that `Analyzer.run` takes."""

import re
from functools import partial
from typing import TYPE_CHECKING

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.check_pb2 import Check
from policylens.v1.diagnosis_pb2 import Diagnosis
from policylens.v1.summary_pb2 import Comparison, PredicateSpec, SpecReport, Summary
from policylens_server.analysis.caps.suggest_spec import suggest_spec
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.check.check import check
from policylens_server.analysis.compare.compare import REGIONS, compare, compare_models
from policylens_server.analysis.compare.gate import apply_gate
from policylens_server.analysis.correlates import Relabel
from policylens_server.analysis.diagnosis.diagnose import diagnose
from policylens_server.analysis.predicates import check_spec
from policylens_server.child import ProgressCallback
from policylens_server.traces.align import align
from policylens_server.traces.trace import Trace

if TYPE_CHECKING:
    from policylens_server.policies.policy import Policy


def summary_of(
    request: api.CreateSummaryRequest,
    traces: list[Trace],
    progress: ProgressCallback,
    policy: "Policy | None" = None,
) -> Summary:
    """`traces` are the trace and, if there is one, its holdout."""
    holdout, options = traces[1] if request.holdout else None, options_of(request)
    spec, relabel, ranges = request.predicates.spec, None, traces[0].action_ranges
    if policy:
        relabel = _asking(policy)
        unnamed = ranges and all(re.fullmatch(r"actions?(_\d+)?", name) for name in ranges.names)
        if unnamed and not spec.actions:
            spec.actions.update(dict(enumerate(policy.actions.names)))
    return summarize(traces[0], spec, holdout, options, progress, relabel)


def _asking(policy: "Policy", odds: bool = False) -> Relabel:
    from policylens_server.policies.relabel import relabel  # it loads ONNX Runtime

    return partial(relabel, policy, odds=odds)


def options_of(request: api.CreateSummaryRequest) -> SummaryOptions:
    discount = request.discount if request.HasField("discount") else SummaryOptions.discount
    return SummaryOptions(
        request.method,
        request.node_count,
        request.height,
        discount,
        request.predicates_only,
        request.action_part,
    )


def diagnosis_of(
    request: api.CreateDiagnosisRequest, traces: list[Trace], progress: ProgressCallback
) -> Diagnosis:
    return diagnose(traces[0], request.predicates.spec, request.failed, progress, request.baseline)


def check_holdout(_: Empty, traces: list[Trace], progress: ProgressCallback) -> Empty:
    align(traces[1], traces[0])
    return Empty()


def comparison_of(
    request: api.CreateComparisonRequest,
    traces: list[Trace],
    progress: ProgressCallback,
    *policies: "Policy",
) -> Comparison:
    """`traces` are the two agents', if there are any, and then the states, if there are any."""
    spec, regions = request.predicates.spec, request.region_count or REGIONS
    states = traces.pop() if request.states else None
    if policies:
        models = _asking(policies[0]), _asking(policies[1])
        comparison = compare_models(models, states, traces, spec, regions, request.failed)
    else:
        same_seeds = bool(request.first_model)
        comparison = compare(traces[0], traces[1], spec, regions, request.failed, same_seeds)
    apply_gate(comparison, request.fail_if)
    return comparison


def check_of(
    request: api.CreateCheckRequest,
    traces: list[Trace],
    progress: ProgressCallback,
    policy: "Policy | None" = None,
) -> Check:
    """`traces` are the deployed one and the good one."""
    return check(traces[0], traces[1], _asking(policy, odds=True) if policy else None, progress)


def suggested_spec(_: Empty, traces: list[Trace], progress: ProgressCallback) -> PredicateSpec:
    return suggest_spec(traces[0])


def spec_report(spec: PredicateSpec, traces: list[Trace], progress: ProgressCallback) -> SpecReport:
    return check_spec(spec, traces[0])
