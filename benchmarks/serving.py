"""Serves one model in several ways, on the same real frames, and prints their speed side by side.

    python benchmarks/serving.py [--model space-invaders] [--peers DIR]

With `--peers`, the last release, MLServer and Triton take part. Each is installed into a venv of
its own in DIR. Each figure is the median of seven rounds; frames/s also has their least and most.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, run

import grpc
import numpy as np
from load import (
    Ask,
    Load,
    Opener,
    Result,
    Round,
    Server,
    in_process,
    model_ready,
    record,
    stack,
    started,
    take_turns,
)

from policylens import AsyncClient
from policylens._aio import AsyncManyStream, AsyncStream
from policylens._frames import Deltas
from policylens.kserve import open_inference_pb2 as kserve
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceStub
from policylens_common.patches import Pixels
from policylens_server.policies.games import Games
from policylens_server.policies.kinds import open_sct
from policylens_server.policies.policy import Policy
from policylens_server.policies.sessions import Runtime

HERE = Path(__file__).parent
GAMES = 64
STREAMS = {f"{GAMES} streams": GAMES, "1 stream": 1}
RELEASE = "43a6994"
PEERS = {"MLServer": "mlserver", "Triton": "nvidia-pytriton"}
CLIENTS = 8  # for workers: with fewer, the kernel may give them all to one


def streams(model: str, frames: Pixels, count: int) -> Opener:
    async def ask(stream: AsyncStream, step: int) -> object:
        return await stream.explain(frames[step % len(frames)])

    async def opener(opened: AsyncExitStack, address: str) -> list[Ask]:
        client = await opened.enter_async_context(AsyncClient(address))
        return [partial(ask, client.stream(model)) for _ in range(count)]

    return opener


def vectors(model: str, frames: Pixels, games: int, clients: int = 1) -> Opener:
    async def ask(stream: AsyncManyStream, step: int) -> object:
        return await stream.explain(stack(frames, step, games))

    async def opener(opened: AsyncExitStack, address: str) -> list[Ask]:
        every = [AsyncClient(address) for _ in range(clients)]
        every = [await opened.enter_async_context(client) for client in every]
        return [partial(ask, client.stream_many(model, games)) for client in every]

    return opener


def kserve_calls(frames: Pixels, history: int, games: int) -> Opener:
    async def ask(stub: GRPCInferenceServiceStub, step: int) -> object:
        histories = np.stack([stack(frames, step + age, games) for age in range(history)], axis=1)
        request = kserve.ModelInferRequest(model_name="agent")
        request.inputs.add(name="frames", datatype="UINT8", shape=histories.shape)
        request.raw_input_contents.append(histories.tobytes())
        return await stub.ModelInfer(request)

    async def opener(opened: AsyncExitStack, address: str) -> list[Ask]:
        channel = grpc.aio.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        return [partial(ask, GRPCInferenceServiceStub(await opened.enter_async_context(channel)))]

    return opener


def from_frames(policy: Policy, frames: Pixels) -> Callable[[int], object]:
    games = Games(policy, GAMES)
    return lambda step: games.show(stack(frames, step, GAMES)).step()


def from_changes(policy: Policy, frames: Pixels, count: int = GAMES) -> Callable[[int], object]:
    """The server's share of the work: a client finds the changed patches."""
    games, deltas = Games(policy, count), Deltas()
    _, *changes = (deltas.of(stack(frames, step, count)) for step in range(len(frames) // 2 + 1))
    games.show(stack(frames, 0, count)).step()

    def take_step(step: int) -> object:
        indices, patches = changes[step % len(changes)]
        games.reader.patch(indices, patches.reshape(-1).data)
        return games.step()

    return take_step


def installed(venv: Path, *packages: object) -> Path:
    """The venv's Python."""
    if not (venv / "installed").exists():
        run([sys.executable, "-m", "venv", venv], check=True)
        run([venv / "bin/pip", "install", "-q", *packages], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def released(peers: Path) -> tuple[Path, Path]:
    """Its Python and its source."""
    source = peers / f"{RELEASE}-source"
    if not source.exists():
        run(["git", "clone", "-q", "--no-checkout", HERE.parent, source], check=True)
        run(["git", "-C", source, "checkout", "-q", RELEASE], check=True)
    return installed(peers / RELEASE, f"{source}[cpu]", "psutil"), source


def released_round(opened: AsyncExitStack, python: Path, *arguments: object) -> Round:
    command = [python, HERE / "peers/released.py", *arguments]
    child = opened.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))

    async def play_round(seconds: float) -> Result:
        print(seconds, file=child.stdin, flush=True)
        return json.loads(child.stdout.readline())

    return play_round


async def entrants(opened: AsyncExitStack, name: str, peers: Path | None) -> dict[str, Round]:
    model, graph, frames = record(name)
    policy, rounds = open_sct(model, graph, Runtime()), {}

    def serving(python: object, *flags: object) -> Server:
        command = [python, "-P", "-m", "policylens_cli", "serve", "inference", *flags, "--port"]
        return opened.enter_context(started(command, partial(model_ready, name)))

    async def enter(label: str, opener: Opener, server: Server, games: int = 1) -> None:
        rounds[label] = Load(await opener(opened, server[0]), server[1], games)

    for given, path in (("changed patches", from_changes), ("frames", from_frames)):
        rounds[f"In process, from {given}"] = in_process(path(policy, frames), GAMES)

    async def enter_ours(prefix: str, python: object) -> None:
        one, two = serving(python), serving(python, "--workers", 2)
        await enter(f"{prefix}`stream_many`", vectors(name, frames, GAMES), one, GAMES)
        for label, server in (("", one), (", two workers", two)):
            several = vectors(name, frames, GAMES, CLIENTS)
            await enter(f"{prefix}{CLIENTS} clients{label}", several, server, GAMES)
        for label, count in STREAMS.items():
            await enter(prefix + label, streams(name, frames, count), one)

    await enter_ours("", sys.executable)
    if not peers:
        return rounds

    python, source = released(peers)
    for given in ("changes", "frames"):
        arguments = source, name, given
        rounds[f"{RELEASE}, in process, from {given}"] = released_round(opened, python, *arguments)
    await enter_ours(f"{RELEASE}, ", python)
    file = Path(opened.enter_context(tempfile.TemporaryDirectory()), "agent.onnx")
    file.write_bytes(graph)
    for peer, package in PEERS.items():
        python = installed(peers / package, package, "onnxruntime")
        command = [python, HERE / f"peers/serve_{peer.lower()}.py", file]
        server = opened.enter_context(started(command, partial(model_ready, "agent")))
        for games in (GAMES, 1):
            await enter(
                f"{peer}, {games} in a request",
                kserve_calls(frames, model.history, games),
                server,
                games,
            )
    return rounds


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pong")
    parser.add_argument("--peers", type=lambda text: Path(text).resolve(), metavar="DIR")
    parser.add_argument("--seconds", type=float, default=2, help="of a round")
    options = parser.parse_args()
    async with AsyncExitStack() as opened:
        await take_turns(await entrants(opened, options.model, options.peers), options.seconds)


if __name__ == "__main__":
    asyncio.run(main())
