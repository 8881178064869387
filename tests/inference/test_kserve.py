"""The Open Inference Protocol."""

import json
import subprocess
import sys

import numpy as np
import pytest
from footage import footage
from harness import refused, serving

from policylens.kserve import open_inference_pb2 as api
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceStub

TRITON_USER = """
import json, sys
import numpy as np, tritonclient.grpc as triton

client, frames = triton.InferenceServerClient(sys.argv[1]), np.load(sys.argv[2])
given = triton.InferInput("frames", frames.shape, "UINT8")
given.set_data_from_numpy(frames)
wanted = [triton.InferRequestedOutput(name) for name in ("action", "votes")]
result = client.infer("pong", [given], model_version="2", outputs=wanted)
print(json.dumps({
    "ready": [client.is_server_live(), client.is_model_ready("pong"), client.is_model_ready("x")],
    "platform": client.get_model_metadata("pong").platform,
    "action": result.as_numpy("action").tolist(),
    "votes": result.as_numpy("votes").tolist(),
}))
"""


def request(frames, name="frames", **fields):
    made = api.ModelInferRequest(model_name="pong", **fields)
    made.inputs.add(name=name, datatype="UINT8", shape=frames.shape)
    return made


def test_pixels_may_come_raw_or_as_numbers(client):
    stub, frames = GRPCInferenceServiceStub(client.channel), np.stack(footage()[:3])[None]
    listed = request(frames)
    listed.inputs[0].contents.uint_contents.extend(frames.ravel().tolist())
    reply = stub.ModelInfer(listed)
    assert reply == stub.ModelInfer(request(frames, raw_input_contents=[frames.tobytes()]))
    outputs = dict(
        zip([entry.name for entry in reply.outputs], reply.raw_output_contents, strict=True)
    )
    assert outputs["attention"] == client.explain("pong", frames[0], first=True).attention.tobytes()


def test_a_bad_request_is_refused(client):
    stub, frames = GRPCInferenceServiceStub(client.channel), np.stack(footage()[:2])[None]
    for bad, cause in [
        (request(frames, name="input"), "expected one input"),
        (request(frames[0]), r"\[batch, frames, 210, 160, 3\]"),
        (request(frames, raw_input_contents=[b"123"]), "does not hold"),
        (request(frames, outputs=[{"name": "why"}]), "no output 'why'"),
        (request(frames, raw_input_contents=[frames.tobytes()]), "reads the last 3 frames"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            stub.ModelInfer(bad)
    opening = request(frames, raw_input_contents=[frames.tobytes()], outputs=[{"name": "logits"}])
    opening.parameters["first"].bool_param = True
    (logits,) = stub.ModelInfer(opening).raw_output_contents
    assert logits == client.explain("pong", frames[0], first=True).logits.tobytes()


@pytest.mark.ci
def test_the_real_triton_client(client, tmp_path):
    # It needs an older gRPC than ours, so it gets a venv of its own.
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "tritonclient[grpc]"], check=True)
    frames = np.stack(footage()[:9]).reshape(3, 3, 210, 160, 3)
    np.save(tmp_path / "frames.npy", frames)
    with serving("inference") as server:
        command = [python, "-c", TRITON_USER, server.address, tmp_path / "frames.npy"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    expected = [client.explain("pong@2", history, first=True) for history in frames]
    assert result["ready"] == [True, True, False] and result["platform"] == "onnx_onnxv1"
    assert result["action"] == [e.action for e in expected]
    np.testing.assert_allclose(result["votes"], [e.votes for e in expected], atol=1e-4)


OTHER_CLIENT = """
from google.protobuf import descriptor_pb2, descriptor_pool
file = descriptor_pb2.FileDescriptorProto(name="grpc_service.proto", package="inference")
file.message_type.add(name="ServerLiveRequest")
descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
"""
OUR_STUBS = "import policylens.kserve.open_inference_pb2_grpc\n"


@pytest.mark.parametrize(
    "program", [OTHER_CLIENT + OUR_STUBS, OUR_STUBS + OTHER_CLIENT], ids=["second", "first"]
)
def test_the_stubs_load_beside_another_definition_of_the_protocol(program):
    subprocess.run([sys.executable, "-c", program], check=True)
