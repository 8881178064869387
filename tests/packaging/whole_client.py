"""Uses each part of the client once. test_install.py runs it beside the oldest dependencies."""

import asyncio
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

import policylens
from policylens import environments
from policylens.kserve import open_inference_pb2, open_inference_pb2_grpc

for name in ("trace.csv", "trace.npz"):
    single = policylens.Recorder(gymnasium.make("FrozenLake-v1"), name)
    check_env(single, skip_render_check=True, skip_close_check=True)
    single.close()
    Path(name).unlink()
    again = gymnasium.make(single.spec)
    many = policylens.Recorder(gymnasium.make_vec("FrozenLake-v1", 2, "sync"), name)
    again.reset(seed=0), many.reset(seed=0)
    again.step(0, value=0.5), many.step(np.array([1, 2]), value=[1, 2])
    again.close(), many.close()

with policylens.Client(sys.argv[1]) as client:
    assert [client.upload_trace(name).step_count for name in ("trace.csv", "trace.npz")] == [3, 3]
    steps = list(environments.play(client, client.get_model("pong"), 0, max_steps=20, reasons=True))
    frames = [step.frame for step in steps]
    actions = [step.explanation.action for step in steps]
    assert [e.action for e in client.explain_episode("pong", frames)] == actions
    e = client.explain("pong", frames, first=True)
    np.testing.assert_allclose(e.bias + e.concept_votes.sum(0), e.logits, atol=1e-4)
    assert e.mask.any()
    try:
        client.get_model("absent")
    except policylens.PolicyLensError as error:
        assert error.code.name == "NOT_FOUND"
    stub = open_inference_pb2_grpc.GRPCInferenceServiceStub(client.channel)
    assert stub.ServerLive(open_inference_pb2.ServerLiveRequest()).live


async def first_action():
    async with policylens.AsyncClient(sys.argv[1]) as client, client.stream("pong") as stream:
        return (await stream.explain(frames[0])).action


assert asyncio.run(first_action()) == actions[0]
