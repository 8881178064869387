"""Starts servers, loads them with real frames, and times them. serving.py says who takes part."""

import asyncio
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from itertools import count, islice

import grpc
import numpy as np
import psutil

from policylens.environments import play
from policylens.kserve import open_inference_pb2 as kserve
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceStub
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_common.patches import Pixels

ROUNDS = 7
FRAMES = 1500
Ask = Callable[[int], Awaitable[object]]  # sends a step's frames, and waits for the answer
Opener = Callable[[AsyncExitStack, str], Awaitable[list[Ask]]]  # from an address, one a caller
Server = tuple[str, psutil.Process]
Result = tuple[float, float, float, float]  # frames/s, p50, p99 and CPU a frame, in ms
Round = Callable[[float], Awaitable[Result]]  # runs for about so many seconds


def record(name: str) -> tuple[Model, bytes, Pixels]:
    """A model, its graph, and frames of its own play."""
    with connect(None, "inference") as client:
        model = client.get_model(name)
        steps = (step for seed in count() for step in islice(play(client, model, seed), 60, None))
        frames = np.array([step.frame for step in islice(steps, FRAMES)])
        return model, client.download_model(name), frames


def stack(frames: Pixels, step: int, games: int) -> Pixels:
    """A frame for each game, each from another moment."""
    gap = len(frames) // 2 // games
    return frames[step % (len(frames) // 2) :: gap][:games]


@contextmanager
def started(command: list[object], ready: Callable[[grpc.Channel], object]) -> Iterator[Server]:
    """Runs a server whose last argument is its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        server = psutil.Popen([*map(str, command), str(port)], stdout=log, stderr=log, cwd=folder)
        try:
            deadline = time.monotonic() + 120
            while not _answers(f"127.0.0.1:{port}", ready):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[1]} did not start:\n{log.read().decode()}")
                time.sleep(0.2)
            yield f"127.0.0.1:{port}", server
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [server, *server.children(recursive=True)]:
                    process.kill()
            server.wait()


def _answers(address: str, ready: Callable[[grpc.Channel], object]) -> bool:
    with grpc.insecure_channel(address) as channel:
        try:
            return bool(ready(channel))
        except grpc.RpcError:
            return False


def model_ready(name: str, channel: grpc.Channel) -> bool:
    return GRPCInferenceServiceStub(channel).ModelReady(kserve.ModelReadyRequest(name=name)).ready


class Load:
    """Each caller sends a step of `games` games when it has the last one's answer."""

    def __init__(self, asks: list[Ask], server: psutil.Process, games: int) -> None:
        self._callers = [(ask, count(31 * number)) for number, ask in enumerate(asks)]
        self._family, self._games = [server, *server.children(recursive=True)], games

    async def __call__(self, seconds: float) -> Result:
        began, spent = time.perf_counter(), self._cpu_seconds()
        followed = await asyncio.gather(*(_follow(*one, began + seconds) for one in self._callers))
        elapsed, waits = time.perf_counter() - began, np.concatenate(followed)
        return _result(waits, self._games, elapsed, self._cpu_seconds() - spent)

    def _cpu_seconds(self) -> float:
        return sum(sum(one.cpu_times()[:2]) for one in self._family)


async def _follow(ask: Ask, steps: Iterator[int], until: float) -> list[float]:
    waits = []
    while (sent := time.perf_counter()) < until:
        await ask(next(steps))
        waits.append(time.perf_counter() - sent)
    return waits


def in_process(step: Callable[[int], object], games: int) -> Round:
    steps = count()

    async def play_round(seconds: float) -> Result:
        began, spent, waits = time.perf_counter(), time.process_time(), []
        while (sent := time.perf_counter()) < began + seconds:
            step(next(steps))
            waits.append(time.perf_counter() - sent)
        return _result(np.array(waits), games, sum(waits), time.process_time() - spent)

    return play_round


async def take_turns(entrants: dict[str, Round], seconds: float) -> None:
    """A round of each in turn, so that a change in the machine's speed falls on all alike."""
    results: dict[str, list[Result]] = {name: [] for name in entrants}
    for _ in range(1 + ROUNDS):
        for name, play_round in entrants.items():
            results[name].append(await play_round(seconds))
    print("| | Frames/s | p50, ms | p99, ms | Server CPU a frame, ms |\n|---|--:|--:|--:|--:|")
    for name, (_, *rounds) in results.items():  # the first round warms up
        _show(name, rounds)


def _result(waits: np.ndarray, games: int, elapsed: float, spent: float) -> Result:
    done, (p50, p99) = games * len(waits), 1000 * np.percentile(waits, (50, 99))
    return done / elapsed, p50, p99, 1000 * spent / done


def _show(name: str, rounds: list[Result]) -> None:
    rates, (rate, p50, p99, cost) = [one[0] for one in rounds], np.median(rounds, axis=0)
    spread = f"{rate:,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"
    print(f"| {name} | {spread} | {p50:.2f} | {p99:.2f} | {cost:.3f} |")
