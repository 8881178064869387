import threading

import grpc
import h5py
import numpy as np
import pytest
from analysis.made_up import make_spec
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import eventually, refused

import policylens
from policylens.v1 import summarizer_pb2 as api
from policylens.v1.summarizer_pb2_grpc import SummarizerServiceStub
from policylens_server.summarizer import analyses


def stored_files(store):
    return {path for path in store.rglob("*") if path.is_file()}


def test_a_summary_is_stored_listed_and_outlives_its_trace(client, drive, spec):
    stages = []
    summary = client.summarize(
        drive(),
        predicates=spec,
        holdout=drive("other.csv", seed=1),
        on_progress=lambda job: stages.append(job.state),
    )
    assert {node.label: node.action for node in summary.nodes} == {
        "the light is red": 3,
        "fast, the light is green": 3,
        "not fast, the light is green": 5,
    }
    assert (summary.fidelity.graph, summary.fidelity.step_count) == (1, 400)
    assert stages
    trace = client.get_trace(summary.trace)
    assert (trace.display_name, trace.step_count, trace.episode_count) == ("drive.csv", 400, 20)
    client.delete_trace(summary.trace)
    assert client.get_summary(summary.name).message == summary.message
    (listed,) = [found for found in client.list_summaries() if found.name == summary.name]
    assert (len(listed.nodes), len(listed.edges)) == (3, 0)
    client.delete_summary(summary.name)
    with refused("NOT_FOUND", "no summary"):
        client.get_summary(summary.name)


def test_locate_matches_columns_by_name_in_any_form_of_summary(client, drive, tmp_path):
    summary = client.summarize(drive())
    summary.save(tmp_path / "summary.json")
    states = tmp_path / "states.csv"
    states.write_text("light,extra,speed\ngreen,1,20\nred,1,20\ngreen,1,1e9\namber,1,99\n")
    for form in (summary, summary.message, summary.name, tmp_path / "summary.json"):
        nodes, actions = client.locate(form, states)
        assert actions == [5, 3, 3, 3] == [summary.nodes[node].action for node in nodes]
    states.write_text("light\ngreen\n")
    with refused("INVALID_ARGUMENT", "speed"):
        client.locate(summary, states)


def test_compare_takes_summaries_too_and_keeps_no_upload(client, drive, tmp_path):
    summary, other = client.summarize(drive()), drive("other.csv", seed=1, limit=100)
    summary.save(tmp_path / "summary.json")
    before = client.list_traces()
    expected = client.compare(drive(), other)
    assert expected.difference == pytest.approx(0.5 * 0.4, abs=0.05)
    for form in (summary, summary.name, tmp_path / "summary.json"):
        assert client.compare(form, other).regions == expected.regions
    assert client.list_traces() == before


def test_the_sdk_gives_networkx_and_a_picture_for_notebooks(address, drive):
    with policylens.Client(address) as client:
        summary = client.summarize(drive(), nodes=2)
        assert "<svg" in summary._repr_svg_()
    assert summary._repr_svg_() is None
    assert summary.nodes[1].label in repr(summary)
    graph = summary.to_networkx()
    assert set(graph) == {"start", 0, 1, "truncated"}
    assert graph.out_degree(0, weight="probability") == pytest.approx(1)
    assert {step.row for step in summary.nodes[0].typical_steps} < set(summary.typical_rows)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"predicates": make_spec({"quick": "sped > 1"})}, "predicate 'quick'.*mean 'speed'"),
        ({"predicates": make_spec({"quick": "speed >"})}, "predicate 'quick'.*does not parse"),
        ({"predicates": b"groups: 3"}, "line 1"),
        ({"nodes": -1}, "1 or more"),
        ({"predicates_only": True}, "give a spec"),
        ({"discount": float("nan")}, "discount"),
        ({"method": "k-means"}, "policy-tree"),
        ({"columns": {"action": "move"}}, "move"),
    ],
)
def test_a_bad_request_is_refused_at_once_and_leaves_nothing(client, store, drive, options, cause):
    before = stored_files(store)
    with refused("INVALID_ARGUMENT", cause):
        client.start_summary(drive(), **options)
    assert stored_files(store) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speed,light,action\n1,red,3\nnan,red,3\n", "3.*'speed'"),
        ("speed,light\n1,red\n2,red\n", "action"),
        ("pace,action\n1,3\n2,3\n", "no feature 'speed'"),
    ],
)
def test_a_bad_second_trace_is_refused_likewise(client, store, drive, tmp_path, text, cause):
    before = stored_files(store)
    (tmp_path / "bad.csv").write_text(text)
    with refused("INVALID_ARGUMENT", cause):
        client.start_summary(drive(), holdout=tmp_path / "bad.csv")
    assert stored_files(store) == before


def test_an_upload_that_breaks_off_leaves_nothing(client, store, drive):
    data, before = drive().read_bytes(), stored_files(store)
    whole_rows = data[: data.index(b"\n", 2000) + 1]  # a valid trace in itself
    first = api.UploadTraceRequest(filename="a.csv", size_bytes=len(data), chunk=whole_rows)

    def failing():
        yield first
        raise OSError

    stub = SummarizerServiceStub(client.channel)
    with pytest.raises(policylens.PolicyLensError):
        stub.UploadTrace(failing())
    with refused("INVALID_ARGUMENT", "bytes arrived"):
        stub.UploadTrace(iter([first]))
    assert stored_files(store) == before


def test_a_retry_makes_nothing_twice(client, drive, spec):
    trace = client.upload_trace(drive(), request_id="once")
    assert client.upload_trace(drive(), request_id="once") == trace
    first, second = (client.start_summary(trace, request_id="once").name for _ in range(2))
    assert first == second
    client.wait(first)
    stored = client.store_predicates(spec, "once", request_id="a")
    assert client.store_predicates(spec, "once", request_id="a") == stored
    with refused("ALREADY_EXISTS", "once"):
        client.store_predicates(spec, "once")


def test_a_running_summary_holds_up_no_call_and_can_be_cancelled(client, drive, monkeypatch):
    entered, release, finished = (threading.Event() for _ in range(3))
    real = analyses.summarize

    def slow(*arguments):
        entered.set()
        release.wait(60)
        try:
            return real(*arguments)
        finally:
            finished.set()

    monkeypatch.setattr(analyses, "summarize", slow)
    before = client.list_summaries()
    job = client.start_summary(drive())
    assert entered.wait(60)
    with grpc.insecure_channel(client.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    assert "speed" in client.suggest_predicates(drive()).yaml
    assert client.cancel_job(job.name).state == job.STATE_CANCELLED
    release.set()
    eventually(finished.is_set)
    monkeypatch.undo()
    later = client.summarize(drive())  # the one worker has moved on
    assert [s.name for s in client.list_summaries()] == [*(s.name for s in before), later.name]


def test_a_minari_folder_is_zipped_for_the_journey(client, tmp_path):
    (tmp_path / "walk-v0/data").mkdir(parents=True)
    with h5py.File(tmp_path / "walk-v0/data/main_data.hdf5", "w") as file:
        episode = file.create_group("episode_0")
        episode["observations"] = np.arange(4.0)[:, None]
        episode["actions"], episode["rewards"] = [0, 1, 1], [0.0, 0, 1]
        episode["terminations"], episode["truncations"] = [False, False, True], [False] * 3
    trace = client.upload_trace(tmp_path / "walk-v0")
    assert (trace.display_name, trace.step_count) == ("walk-v0.zip", 3)
    (tmp_path / "empty").mkdir()
    with refused("INVALID_ARGUMENT", "Minari"):
        client.upload_trace(tmp_path / "empty")
