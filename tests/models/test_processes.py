"""The three services as separate processes, on one store and a real Redis."""

import json
import subprocess
from contextlib import ExitStack

import pytest
import redis
from footage import footage
from harness import eventually, redis_server, serving
from tiny import tiny_yaml

import policylens
from policylens_cli.play import SAMPLES

pytestmark = pytest.mark.ci


def test_train_explain_and_summarize_across_processes(tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(redis_server())

        def start(service):
            server = stack.enter_context(
                serving(service, "--store", tmp_path, "--redis", broker.url)
            )
            return stack.enter_context(policylens.Client(server.address))

        training, inference, summarizer = map(start, ["training", "inference", "summarizer"])
        eventually(lambda: redis.Redis.from_url(broker.url).pubsub_numpat())

        # Only Redis can bring each step of progress to a process that is not running the job.
        seen = []
        inference.wait(training.train(config=tiny_yaml("cnn"), name="shared").name, seen.append)
        assert {job.progress.done for job in seen if job.progress.metrics} == {16, 32, 48, 64}
        assert inference.explain("shared", footage()[:4]).logits.shape == (6,)
        assert summarizer.summarize(SAMPLES / "mountaincar-ppo.csv").fidelity.graph > 0.85
        assert [job.state for job in training.list_jobs()] == [seen[0].STATE_SUCCEEDED] * 2
        assert redis.Redis.from_url(broker.url).info("commandstats")["cmdstat_rpush"]["calls"] == 2


def test_grpcurl_finds_the_api_by_reflection():
    with serving() as server:

        def grpcurl(*arguments, data="{}"):
            command = ["grpcurl", "-plaintext", "-d", data, server.address, *arguments]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

        services = {
            f"policylens.v1.{name}Service"
            for name in ["Model", "Job", "Training", "Inference", "Summarizer"]
        }
        assert services < set(grpcurl("list").split())
        assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
        model = json.loads(grpcurl("policylens.v1.ModelService/GetModel", data='{"name": "pong"}'))
        assert model["concepts"] == ["Player", "Ball", "Opponent"]
        assert json.loads(grpcurl("inference.GRPCInferenceService/ServerLive")) == {"live": True}
