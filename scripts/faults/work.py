"""What the servers are doing when a scenario strikes."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Self

import numpy as np
import psutil
from rig import Rig, Server, eventually

import policylens
from policylens.environments import make_environment
from policylens.v1.models_pb2 import Environment
from policylens_common.patches import Pixels

TRACE = Path(str(files("policylens_cli") / "samples" / "cartpole-ppo.csv"))


@cache
def frames() -> list[Pixels]:
    """Of Pong, with the ball in play."""
    with make_environment(Environment(id="ALE/Pong-v5", frame_skip=4)) as game:
        game.reset(seed=0)
        return [game.step(step // 3 % 6)[0] for step in range(220)][20:]


def model_file(rig: Rig, client: policylens.Client) -> Path:
    path = rig.folder / "model.onnx"
    path.write_bytes(client.download_model("pong"))
    return path


def second_worker(rig: Rig, server: Server) -> tuple[psutil.Process, policylens.Client]:
    """Of two, and a client of it. The kernel picks a worker, so this connects until it is that."""
    children = psutil.Process(server.pid).children()
    (worker,) = [child for child in children if child.net_connections()]

    def connect() -> policylens.Client | None:
        client = rig.enter_context(policylens.Client(server.address, tls=False))
        client.get_model("pong")
        is_busy = any(one.status == psutil.CONN_ESTABLISHED for one in worker.net_connections())
        return client if is_busy else None

    return worker, eventually(connect)


def freeze_mid_summary(rig: Rig, server: Server) -> tuple[str, str]:
    """Stops the server while its worker holds an unfinished job. Gives the trace and the job."""
    path = rig.folder / "long.csv"
    states = np.random.default_rng(0).normal(size=(50_000, 4))
    rows = np.column_stack([states, states.sum(1) > 0])
    np.savetxt(path, rows, "%.4g", ",", header="a,b,c,d,action", comments="")
    trace = server.client.upload_trace(path).name
    for _ in range(20):
        job = server.client.start_summary(trace).name
        eventually((rig.store / job / "attempts" / "1").exists)
        server.send_signal(signal.SIGSTOP)
        time.sleep(0.2)
        summary = rig.store / f"{job.replace('jobs', 'summaries')}.json"
        if not summary.exists():
            return trace, job
        server.send_signal(signal.SIGCONT)  # too late: take it back, and try again
        server.client.delete_summary(server.client.wait(job))
    raise AssertionError("no summary was caught unfinished")


class Streams:
    """Paced streams that replay Pong. Leaving the block raises the first error that any had."""

    def __init__(self, client: policylens.Client, count: int, rate: float = 20) -> None:
        self.client, self.rate, self.frames = client, rate, frames()
        self.waits: list[list[float]] = [[] for _ in range(count)]  # seconds, for each reply
        self._done = threading.Event()
        self._threads = ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        self._playing = [self._threads.submit(self._play, waits) for waits in self.waits]
        self.go_on()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if not exception[0]:
            for stream in self._playing:
                stream.result()

    def go_on(self) -> None:
        """Returns when every stream has had five more replies."""
        for stream, waits, wanted in [
            (stream, waits, len(waits) + 5)
            for stream, waits in zip(self._playing, self.waits, strict=True)
        ]:
            eventually(lambda: len(waits) >= wanted or (stream.done() and stream.result()))  # noqa: B023

    @property
    def replies(self) -> int:
        return sum(map(len, self.waits))

    def _play(self, waits: list[float]) -> None:
        with self.client.stream("pong") as stream:
            for frame in itertools.cycle(self.frames):
                sent = time.monotonic()
                reply = stream.explain(frame)
                waits.append(time.monotonic() - sent)
                assert np.allclose(reply.logits, reply.bias + reply.votes.sum((0, 1)), atol=1e-3)
                if self._done.wait(1 / self.rate - waits[-1]):
                    return
