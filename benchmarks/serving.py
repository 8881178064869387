"""Serves one model in several ways, on the same real frames, and prints their speed side by side.

    python benchmarks/serving.py [--peers DIR]

With `--peers`, MLServer and Triton take part; each is installed into a venv of its own in DIR.
Every stream sends its next frame when it has the last one's answer, with all of its explanation.
Each figure is the median of five rounds, and frames/s also has their least and most.
"""

import argparse
import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path

import grpc
import numpy as np
import psutil

import policylens
from policylens.atari import play
from policylens.frames import DeltaEncoder
from policylens.kserve import open_inference_pb2 as kserve
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceStub
from policylens.patches import Pixels
from policylens.v1.inference_pb2 import StreamExplainRequest
from policylens.v1.models_pb2 import Model
from policylens_cli.connect import connect
from policylens_server.runtime.engine import Engine, Turn, WholeEngine, open_sct
from policylens_server.runtime.screen import screen_of
from policylens_server.runtime.sessions import Runtime

HERE = Path(__file__).parent / "peers"
STREAMS = (1, 8, 64)
ROUNDS = 5
PEERS = {"MLServer": "mlserver", "Triton": "nvidia-pytriton"}
BATCHING = ((1, 0), (8, 500), (32, 2000))  # the largest batch, and microseconds to wait for it
Ask = Callable[[Pixels, Pixels], Awaitable[object]]  # from the frame before, and this one
Opener = Callable[[str, int], AbstractAsyncContextManager[list[Ask]]]
Result = tuple[float, float, float, float]  # frames/s, p50, p99 and CPU a frame, in ms


@asynccontextmanager
async def our_streams(model: str, address: str, streams: int) -> AsyncIterator[list[Ask]]:
    async with policylens.AsyncClient(address) as client:
        opened = [client.stream(model) for _ in range(streams)]
        yield [lambda _, frame, stream=stream: stream.explain(frame) for stream in opened]


@asynccontextmanager
async def echo_streams(address: str, streams: int) -> AsyncIterator[list[Ask]]:
    async def ask(
        call: grpc.aio.StreamStreamCall, deltas: DeltaEncoder, _: Pixels, frame: Pixels
    ) -> object:
        await call.write(StreamExplainRequest(frame=deltas.encode(frame)).SerializeToString())
        return await call.read()

    async with grpc.aio.insecure_channel(address) as channel:
        method = channel.stream_stream("/Echo/Echo")
        yield [partial(ask, method(), DeltaEncoder()) for _ in range(streams)]


@asynccontextmanager
async def kserve_calls(address: str, streams: int) -> AsyncIterator[list[Ask]]:
    async def ask(before: Pixels, frame: Pixels) -> object:
        request = kserve.ModelInferRequest(model_name="agent")
        request.inputs.add(name="frames", datatype="UINT8", shape=[1, 2, *frame.shape])
        request.raw_input_contents.append(before.tobytes() + frame.tobytes())
        return await stub.ModelInfer(request)

    async with grpc.aio.insecure_channel(address) as channel:
        stub = GRPCInferenceServiceStub(channel)
        yield [ask] * streams


@contextmanager
def started(
    command: list[object], ready: Callable[[grpc.Channel], object]
) -> Iterator[tuple[str, psutil.Process]]:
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


async def load(
    opener: Opener,
    address: str,
    server: psutil.Process,
    frames: list[Pixels],
    streams: int,
    seconds: float,
) -> list[Result]:
    def cpu_seconds() -> float:
        family = [server, *server.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in family)

    async def follow(ask: Ask, indices: Iterator[int], until: float) -> list[float]:
        waits = []
        while (sent := time.perf_counter()) < until:
            index = next(indices) % len(frames)
            await ask(frames[index - 1], frames[index])
            waits.append(time.perf_counter() - sent)
        return waits

    async with opener(address, streams) as asks:
        games = [(ask, count(31 * number)) for number, ask in enumerate(asks)]
        results = []
        for span in [seconds] * (1 + ROUNDS):
            began, spent = time.perf_counter(), cpu_seconds()
            followed = await asyncio.gather(*(follow(*game, began + span) for game in games))
            waits, elapsed = np.concatenate(followed), time.perf_counter() - began
            p50, p99 = 1000 * np.percentile(waits, (50, 99))
            cost = 1000 * (cpu_seconds() - spent) / len(waits)
            results.append((len(waits) / elapsed, p50, p99, cost))
        return results[1:]  # the first round warms up


def in_process(engine: Engine, frames: list[Pixels], streams: int, seconds: float) -> Result:
    screens, memories, waits = [None] * streams, [None] * streams, []
    began, spent = time.perf_counter(), time.process_time()
    while (sent := time.perf_counter()) < began + seconds:
        for start in range(0, streams, engine.largest_batch):
            games = range(start, min(streams, start + engine.largest_batch))
            for game in games:
                frame = frames[(31 * game + len(waits)) % len(frames)]
                screens[game] = screen_of(frame, engine.grid, 0, screens[game])
            memories[start : games.stop] = engine.remember(
                [Turn(memories[g], screens[g]) for g in games]
            )
            engine.decide(memories[start : games.stop])
        waits.append(time.perf_counter() - sent)
    done, (p50, p99) = streams * len(waits), 1000 * np.percentile(waits, (50, 99))
    return done / sum(waits), p50, p99, 1000 * (time.process_time() - spent) / done


def sdk_round_trip(address: str, model: str, frames: list[Pixels]) -> float:
    """The median, in ms, through the plain `Client`."""
    with policylens.Client(address) as client, client.stream(model) as stream:
        waits = []
        for frame in frames:
            sent = time.perf_counter()
            stream.explain(frame)
            waits.append(time.perf_counter() - sent)
    return 1000 * float(np.median(waits))


def black_box_saliency_ms() -> float:
    """The forward passes of one perturbation map (a spot every 5 pixels), on one thread.

    The blurring is left out, and the weights are untrained: neither makes it slower.
    """
    import torch

    from policylens_server.configs.library import built_in
    from policylens_server.envs.atari import resolve
    from policylens_server.sct.networks.cnn import CnnAgent

    torch.set_num_threads(1)
    config = built_in("pong")
    agent = CnnAgent(config, resolve(config.environment.id))
    inputs, times = torch.rand(17 * 17, 4, 84, 84), []
    for _ in range(5):
        began = time.perf_counter()
        with torch.no_grad():
            agent(inputs)
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def peer_python(folder: Path, package: str) -> Path:
    venv = folder.resolve() / package
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", package, "onnxruntime"], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def record(name: str) -> tuple[Model, bytes, list[Pixels]]:
    with connect(None, "inference") as client:
        model = client.get_model(name)
        frames = [step.frame for step in islice(play(client, model, 0), 60, 1560)]
        return model, client.download_model(name), frames


def show(name: str, streams: int, rounds: list[Result]) -> None:
    rates, (rate, p50, p99, cost) = [one[0] for one in rounds], np.median(rounds, axis=0)
    spread = f"{rate:,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"
    print(f"| {name} | {streams} | {spread} | {p50:.2f} | {p99:.2f} | {cost:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pong@1")
    parser.add_argument("--peers", type=Path, metavar="DIR")
    parser.add_argument("--seconds", type=float, default=2, help="of a round")
    options = parser.parse_args()
    model, graph, frames = record(options.model)
    runner = asyncio.Runner()  # one loop, since gRPC goes on sending events to a closed one

    def measure(opener: Opener, address: str, server: psutil.Process) -> list[list[Result]]:
        return [
            runner.run(load(opener, address, server, frames, n, options.seconds)) for n in STREAMS
        ]

    def show_all(name: str, results: list[list[Result]]) -> None:
        for streams, result in zip(STREAMS, results, strict=True):
            show(name, streams, result)

    print("| | Streams | Frames/s | p50, ms | p99, ms | Server CPU a frame, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    ours = [sys.executable, "-m", "policylens_cli", "serve", "inference", "--port"]
    with started(ours, partial(model_ready, options.model)) as (address, server):
        show_all("PolicyLens", measure(partial(our_streams, options.model), address, server))
        round_trip = sdk_round_trip(address, options.model, frames)
    with started(
        [sys.executable, HERE / "echo.py"],
        lambda c: list(c.stream_stream("/Echo/Echo")(iter([b""]))),
    ) as echo:
        show_all("An empty gRPC echo", measure(echo_streams, *echo))
    for name, kind in (
        ("In process, the whole graph", WholeEngine),
        ("In process, changed patches", open_sct),
    ):
        engine = kind(model, graph, Runtime())
        rounds = [options.seconds / 2] * ROUNDS
        show_all(name, [[in_process(engine, frames, n, s) for s in rounds] for n in STREAMS])

    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(graph)
        for name, package in PEERS.items() if options.peers else ():
            python, tried = peer_python(options.peers, package), []
            for batch, wait in BATCHING:
                command = [python, HERE / f"serve_{name.lower()}.py", file.name, batch, wait]
                with started(command, partial(model_ready, "agent")) as peer:
                    tried.append([(r, batch) for r in measure(kserve_calls, *peer)])
            for streams, results in zip(STREAMS, zip(*tried, strict=True), strict=True):
                best, batch = max(results, key=lambda one: np.median(one[0], axis=0)[0])
                show(f"{name}, batches of {batch}", streams, best)

    print(f"\nOne stream through the blocking client: median {round_trip:.2f} ms")
    print(f"A perturbation map of the black box: {black_box_saliency_ms():.0f} ms")


if __name__ == "__main__":
    main()
