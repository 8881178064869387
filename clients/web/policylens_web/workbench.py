"""The form that asks more of a trace, as it was last filled in."""

from typing import Any

from flask import render_template

from policylens_web.results import kind_of, stored_results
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
    is_stored = any(one.name == trace for one in traces)
    return render_template(
        template,
        trace=console.client.get_trace(trace) if is_stored else None,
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
