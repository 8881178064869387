import re
import subprocess
import sys

import numpy as np
import pytest
from harness import eventually, measured, refused
from policies import linear, write_trace

import policylens
from policylens.v1.models_pb2 import GetModelRequest
from policylens.v1.models_pb2_grpc import ModelServiceStub

STREAM = "policylens.v1.InferenceService/StreamExplain"
GET_MODEL = "policylens.v1.ModelService/GetModel"


def test_calls_and_frames_are_counted(locked, frame):
    def counts():
        return [
            measured(locked, "frame_seconds_count"),
            measured(locked, "batch_size_sum"),
            measured(locked, "calls_total", method=GET_MODEL, code="NOT_FOUND"),
            measured(locked, "calls_total", method=GET_MODEL, code="UNAUTHENTICATED"),
            measured(locked, "call_seconds_count", method=GET_MODEL),
        ]

    eventually(lambda: measured(locked, "open_calls") == 0)
    client, before = locked.connect("explain"), counts()
    with client.stream("pong") as stream:
        for _ in range(3):
            stream.explain(frame)
        assert measured(locked, "open_calls", method=STREAM) == 1
    with refused("NOT_FOUND", "no model"):
        client.get_model("absent")
    with refused("UNAUTHENTICATED", "API key"):
        locked.connect("").get_model("pong")
    eventually(lambda: measured(locked, "open_calls") == 0)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [3, 3, 1, 1, 2]
    assert measured(locked, "provider", device="cpu") == 1


def test_jobs_are_counted_and_logged(locked, trace):
    client = locked.connect("admin")
    waiting = client.train("pong").name  # this server has no training worker
    before = measured(locked, "jobs_ended_total", kind="summary", state="succeeded")
    job = client.start_summary(trace).name
    client.wait(job)
    eventually(lambda: measured(locked, "jobs_ended_total", state="succeeded") > before)
    eventually(lambda: measured(locked, "pending_jobs", kind="training") == 1)
    eventually(lambda: measured(locked, "running_jobs") == 0)
    client.cancel_job(waiting)
    lines = [line["message"] for line in locked.records() if f"jobs/{line.get('job_id')}" == job]
    assert lines == [f"{job}: attempt 1", f"{job} succeeded: {job.replace('jobs', 'summaries')}"]


def test_one_id_joins_the_error_the_log_and_the_span(locked, collector):
    trace_id, parent = "ab" * 16, "cd" * 8
    headers = [("x-request-id", "ticket-7"), ("traceparent", f"00-{trace_id}-{parent}-01")]
    stub = ModelServiceStub(locked.connect("train").channel)
    with refused("NOT_FOUND", "no model"):
        stub.GetModel(GetModelRequest(name="absent"), metadata=headers)

    (record,) = eventually(lambda: [r for r in locked.records() if r.get("trace_id") == trace_id])
    expected = {"method": GET_MODEL, "code": "NOT_FOUND", "caller": "key 3", "level": "INFO"}
    assert record.items() >= {**expected, "request_id": "ticket-7"}.items()
    (span,) = eventually(lambda: [s for s in collector.spans if s.trace_id.hex() == trace_id])
    assert (span.name, span.parent_span_id.hex()) == (GET_MODEL, parent)
    attributes = {item.key: item.value.string_value for item in span.attributes}
    assert attributes["request.id"] == "ticket-7"
    assert attributes["rpc.response.status_code"] == "NOT_FOUND"


def test_an_unusable_id_is_replaced(locked):
    stub = ModelServiceStub(locked.connect("train").channel)
    with pytest.raises(policylens.PolicyLensError) as caught:
        stub.GetModel(GetModelRequest(), metadata=[("x-request-id", "two words")])
    assert re.fullmatch("[0-9a-f]{16}", caught.value.request_id)
    eventually(lambda: caught.value.request_id in locked.log.read_text())


def test_a_private_server_loads_nothing_that_it_does_not_need(tmp_path):
    program = f"""
import sys, policylens
from policylens_server.settings import Settings
from policylens_server.serve import private_server
settings = Settings(
    metrics_port=0, log_format="json", redis="unix://{tmp_path}/none", otlp_endpoint="http://[::1]:1"
)
with private_server(settings) as address, policylens.Client(address) as client:
    client.list_models()
print(*{{"prometheus_client", "opentelemetry", "redis", "pythonjsonlogger"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_each_models_actions_votes_and_warnings_are_counted(locked, tmp_path):
    states = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    policy = linear(tmp_path / "policy.onnx", [[3, -3], [1, -1]])
    write_trace(tmp_path / "states.csv", states, ["x", "y"])
    client = locked.connect("admin")
    client.import_policy(policy, "watched", states=tmp_path / "states.csv", action_names=["a", "b"])
    with client.stream("watched") as stream:
        seen = [stream.explain(np.array(state)) for state in ([1.0, 0], [0.5, 0], [-9.0, 0])]
    seen.append(client.explain("watched", np.array([0.2, 1])))
    client.what_if("watched", np.array([0.2, 1]), hide=["x"])

    def count(name, **labels):
        return measured(locked, f"{name}_total", model="watched@1", **labels)

    assert (count("decisions"), count("warned_decisions")) == (4, 1)
    assert (count("actions", action="a"), count("actions", action="b")) == (3, 1)
    sizes = np.abs([e.concept_votes for e in seen]).sum((0, 2))  # their means are 0 already
    assert [count("concept_votes", concept=name) for name in "xy"] == pytest.approx(sizes)


def test_recording_needs_the_summarize_scope(locked, frame):
    with refused("PERMISSION_DENIED", "summarize"):
        locked.connect("explain").stream("pong", record=True).explain(frame)
    with locked.connect("admin").stream("pong", record=True) as stream:
        stream.explain(frame)
    assert locked.connect("summarize").get_trace(stream.trace).step_count == 1
