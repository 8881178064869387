"""The kinds of report made from traces. Each is listed, opened, renamed and deleted alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from policylens import Client, PolicyLensError
from policylens.v1.summary_pb2 import Comparison, Summary
from policylens_common.display import percent
from policylens_web.filters import count

Item = TypeVar("Item")
NOT_OFFERED = ("PERMISSION_DENIED", "UNIMPLEMENTED")  # to this key, or by this server


class Kind(NamedTuple):
    heading: str
    noun: str
    listed: Callable[[Client], Sequence[Any]]  # oldest first
    get: Callable[[Client, str], Any]  # with a `message`, and `render`
    delete: Callable[[Client, str], None]
    outcome: Callable[[Any], str]  # of a listed one, in a few words
    fields: tuple[str, ...] = ()  # of the workbench's form, which its `inputs` fill
    # Those that it was made from. The first is the one to ask more of.
    traces: Callable[[Any], Sequence[str]] = lambda one: (one.trace, one.inputs.other_trace)


def _graph_outcome(one: Summary) -> str:
    verb = "explaining" if one.parts else "predicting"
    return f"{count(len(one.nodes), 'node')}, {verb} {percent(one.fidelity.graph)}"


def _difference(one: Comparison) -> str:
    known = one.HasField("difference")
    return f"they differ at {percent(one.difference)}" if known else "no like states"


KINDS = {  # by collection
    "summaries": Kind(
        "Graphs",
        "graph",
        Client.list_summaries,
        Client.get_summary,
        Client.delete_summary,
        _graph_outcome,
        ("predicates", "nodes"),
    ),
    "diagnoses": Kind(
        "Diagnoses",
        "diagnosis",
        Client.list_diagnoses,
        Client.get_diagnosis,
        Client.delete_diagnosis,
        lambda one: one.findings[0].label if one.findings else "no finding",
        ("predicates", "failed"),
    ),
    "comparisons": Kind(
        "Comparisons",
        "comparison",
        Client.list_comparisons,
        Client.get_comparison,
        Client.delete_comparison,
        _difference,
        ("predicates", "failed", "other"),
    ),
    "checks": Kind(
        "Checks",
        "check",
        Client.list_checks,
        Client.get_check,
        Client.delete_check,
        lambda one: (one.findings[0].label if one.findings else one.verdict).replace("`", ""),
        traces=lambda one: (one.trace, one.good_trace),
    ),
}


def kind_of(report: Any) -> Kind:
    return KINDS[report.name.partition("/")[0]]


def stored_results(client: Client, trace: str = "") -> dict[str, list[Any]]:
    """By collection, newest first: all of them, or those made from `trace`."""
    return {
        collection: [one for one in kind.listed(client) if trace in ("", *kind.traces(one))][::-1]
        for collection, kind in KINDS.items()
    }


def newest_first(listing: Callable[[], Sequence[Item]]) -> list[Item]:
    """None if this key or server cannot list them, so that the rest of the page still shows."""
    try:
        return list(listing())[::-1]
    except PolicyLensError as error:
        if error.code.name not in NOT_OFFERED:
            raise
        return []
