"""The form that asks more of a trace, as it was last filled in."""

from typing import Any

from flask import render_template

from policylens._models import pinned
from policylens.v1.check_pb2 import Check
from policylens_web.matching import fits
from policylens_web.results import kind_of, newest_first, stored_results
from policylens_web.state import console


def workbench(template: str, trace: str, shown: Any = None) -> str:
    """A page beside that form. It has the report that is `shown`, or else `trace` itself."""
    traces, results = console.client.list_traces()[::-1], stored_results(console.client, trace)
    own = [one for found in results.values() for one in found]
    own = [one for one in own if _has_inputs(one) and one.trace == trace]
    own.sort(key=lambda one: one.create_time.ToNanoseconds())
    if shown is not None and _has_inputs(shown):
        own.append(shown)
    elif own:  # a list leaves out the predicates
        own.append(kind_of(own[-1]).get(console.client, own[-1].name).message)
    asked = dict.fromkeys(("predicates", "nodes", "failed", "other"), "")
    for report in own:
        asked |= _fields_of(report)
    checks = [shown] if isinstance(shown, Check) else results["checks"]
    check = next((one for one in checks if one.trace == trace), Check())
    asked |= {"good": check.good_trace, "model": check.model}
    stored = console.client.get_trace(trace) if trace in (one.name for one in traces) else None
    models = [one for one in newest_first(console.client.list_models) if one.imported.features]
    return render_template(
        template,
        trace=stored,
        policies=[pinned(one) for one in models if stored and fits(one, stored)],
        others=[one for one in traces if one.name != trace],
        results=results,
        asked=asked,
        shown=shown,
    )


def _has_inputs(report: Any) -> bool:
    return bool(kind_of(report).fields and report.HasField("inputs"))


def _fields_of(report: Any) -> dict[str, str]:
    inputs = report.inputs
    values = {"predicates": inputs.predicates, "nodes": str(inputs.node_count or "")}
    values |= {"failed": inputs.failed, "other": inputs.other_trace}
    return {field: values[field] for field in kind_of(report).fields}
