"""Bad frames, options, versions and capacity."""

import sys
from contextlib import ExitStack

import grpc
import numpy as np
import onnxruntime
import pytest
from footage import BUNDLE, NEWEST, footage, png
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Command, eventually, refused, serving

import policylens
from policylens._frames import whole
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens_server.policies.sessions import Runtime, run_probe

BLANK = np.zeros((210, 160, 3), np.uint8)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.zeros((84, 84, 3), np.uint8), "84×84.*takes 210×160"),
        (BLANK.transpose(1, 0, 2), "160×210"),
        (BLANK / 255, "float64"),
        (BLANK[..., 0], r"shape \[210, 160\]"),
        (png(BLANK)[:60], "corrupt"),
        (b"GIF89a", "not a PNG"),
        (png(np.zeros((2100, 1600, 3), np.uint8)), "must not be scaled"),
    ],
    ids=["size", "turned", "float", "grey", "cut PNG", "GIF", "huge PNG"],
)
def test_a_bad_frame_is_named_and_spoils_nothing(client, frame, cause):
    with refused("INVALID_ARGUMENT", cause):
        client.explain("pong", [frame], first=True)
    frames = footage()[:2]
    with client.stream("pong") as stream:
        stream.explain(frames[0])
        with refused("INVALID_ARGUMENT", cause):
            stream.explain(frame)
        assert (
            stream.explain(frames[1]).message == client.explain("pong", frames, first=True).message
        )


def test_replies_are_numbered_and_a_bad_delta_does_not_end_the_stream(client):
    def delta(base, places=(), length=0):
        return api.Frame(
            delta=api.FrameDelta(base_sequence=base, places=places, pixels=bytes(length))
        )

    short = api.Frame(raw=api.RawImage(height=210, width=160, pixels=b"123"))
    frames = [delta(0), whole(BLANK), delta(0), delta(1, [336], 300), delta(1, [2, 2], 600)]
    frames += [delta(1, [2], 299), short, api.Frame(), delta(1, [2], 300)]
    requests = (api.StreamExplainRequest(model="pong", frame=frame) for frame in frames)
    replies = list(InferenceServiceStub(client.channel).StreamExplain(requests))
    assert [reply.sequence for reply in replies] == list(range(9))
    assert {reply.model_version for reply in replies} == {NEWEST["pong"].version}
    causes = [
        "is none",
        "",
        "is frame 1",
        "between 0 and 335",
        "must rise",
        "299",
        "3 bytes",
        "empty",
        "",
    ]
    for reply, cause in zip(replies, causes, strict=True):
        assert cause in reply.error.message
        assert reply.HasField("explanation") == (not cause)


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("pung", "NOT_FOUND", "no model 'pung'.*pong"),
        ("pong@7", "NOT_FOUND", f"the newest is pong@{NEWEST['pong'].version}"),
        ("pong@latest", "INVALID_ARGUMENT", "no version number"),
        ("../jobs/x", "INVALID_ARGUMENT", "not a valid model id"),
    ],
)
def test_an_unknown_model_is_named(client, name, code, cause):
    with refused(code, cause):
        client.explain(name, BLANK, first=True)
    with refused(code, cause), client.stream(name) as stream:
        stream.explain(BLANK)


def test_a_read_mask_leaves_out_the_rest(client):
    full = client.explain("pong", footage()[:2], first=True)
    assert client.explain(
        "pong", footage()[:2], first=True, fields=["action"]
    ).message == api.Explanation(action=full.action)
    with refused("INVALID_ARGUMENT", "no field 'actions'"):
        client.explain("pong", BLANK, first=True, fields=["actions"])


def test_sampling_follows_the_policy_and_its_seed(client):
    policies = client.explain_episode("pong", [footage()[0], *footage()])
    frame = min(footage(), key=lambda f: client.explain("pong", f, first=True).probabilities.max())

    def draws(seed):
        return [
            e.action for e in client.explain_episode("pong", [frame] * 1000, sample=True, seed=seed)
        ]

    assert draws(1) == draws(1) != draws(2)
    shares = np.bincount(draws(1), minlength=6) / 1000
    np.testing.assert_allclose(
        shares, client.explain("pong", frame, first=True).probabilities, atol=0.06
    )
    assert all(e.action == e.logits.argmax() for e in policies)


def test_a_new_version_is_served_while_a_stream_stays_on_its_own(client, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(BUNDLE.read("pong@2", "model.onnx"))
    client.upload_model(path, "rolling")
    with client.stream("rolling") as stream:
        assert stream.explain(BLANK).model_version == 1
        client.upload_model(path, "rolling")
        assert client.explain("rolling", BLANK, first=True).model_version == 2
        assert client.explain("rolling@1", BLANK, first=True).model_version == 1
        client.delete_model("rolling")
        assert stream.explain(BLANK).model_version == 1
    with refused("NOT_FOUND", "rolling"):
        client.explain("rolling", BLANK, first=True)


@pytest.fixture(scope="module")
def small_server():
    """In a process that cannot import torch."""
    script = "import sys; sys.modules['torch'] = None; from policylens_cli.main import main; main()"
    settings = {"max_inference_calls": 3, "model_idle_seconds": 0.1}
    with serving("inference", launcher=[sys.executable, "-c", script], **settings) as server:
        yield server


def test_past_capacity_callers_are_refused_and_health_still_answers(small_server):
    with policylens.Client(small_server.address) as client:
        with ExitStack() as streams:
            for _ in range(3):
                assert streams.enter_context(client.stream("pong")).explain(BLANK).device == "cpu"
            with refused("RESOURCE_EXHAUSTED", "limit of 3"):
                client.explain("pong", BLANK, first=True)
            health = health_pb2_grpc.HealthStub(client.channel).Check(
                health_pb2.HealthCheckRequest()
            )
            assert health.status == health.SERVING

        def served():
            try:
                return client.explain("pong", BLANK, first=True)
            except policylens.PolicyLensError as error:
                assert error.code == grpc.StatusCode.RESOURCE_EXHAUSTED

        eventually(served)


def test_an_idle_model_is_unloaded(small_server):
    def count(text):
        return small_server.log.read_text().count(f" {text} model pong@{NEWEST['pong'].version}")

    with policylens.Client(small_server.address) as client:
        client.explain("pong", BLANK, first=True)
    eventually(lambda: count("unloaded") == count("loaded") > 0, seconds=20)


def test_a_service_that_is_not_running_is_named(small_server):
    with (
        policylens.Client(small_server.address) as client,
        refused("UNIMPLEMENTED", "does not run"),
    ):
        client.train("pong")


def test_the_probe_of_a_device_convolves_and_multiplies():
    assert run_probe(Runtime())[0].tolist() == [[[[8, 8], [8, 8]]]]


@pytest.mark.skipif(onnxruntime.get_device() == "GPU", reason="CUDA may work here")
def test_cuda_without_a_gpu_refuses_to_start(tmp_path):
    line = Command(tmp_path).fails("serve", "inference", "--device", "cuda", "--port", "0")
    assert "CUDA provider does not work" in line
