"""Proves each CUDA path against the CPU, and times serving. `make gpu-check` runs this.

With `--device cpu` it rehearses on a machine with no GPU, which proves only the script.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial

import numpy as np
import torch
import yaml
from load import Load, Server, in_process, model_ready, record, stack, started, take_turns
from serving import from_changes, vectors

import policylens
from policylens.v1.models_pb2 import Model
from policylens_cli.play import SAMPLES
from policylens_common.patches import Pixels
from policylens_server.configs.library import built_in
from policylens_server.errors import PreconditionError
from policylens_server.models.contract import to_outputs
from policylens_server.models.registry import bundled_models, key_of
from policylens_server.policies.arrays import join
from policylens_server.policies.audit.cases import decide
from policylens_server.policies.kinds import open_sct
from policylens_server.policies.sessions import Runtime, choose_runtime
from policylens_server.serve import private_server
from policylens_server.settings import Settings

TOLERANCE = 1e-4
BATCHES = (1, 8, 64)  # live streams make small ones
GAMES = 256
Recording = tuple[Model, bytes, Pixels]


def compare(name: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    gap = np.max([np.abs(ours - theirs).max() for ours, theirs in pairs])  # NumPy's keeps a NaN
    print(f"{name}: within {gap:.1g} of the CPU", flush=True)
    if not gap <= TOLERANCE:
        sys.exit(f"that is not within the {TOLERANCE:g} allowed")


def check_graph(recording: Recording, runtimes: list[Runtime]) -> None:
    model, graph, frames = recording
    histories = np.array([frames[start : start + model.history] for start in range(0, 1280, 10)])
    expected = to_outputs(decide(open_sct(model, graph, Runtime()), histories))
    for runtime in runtimes:
        policy = open_sct(model, graph, runtime)
        graphs = ", as CUDA graphs" if runtime.cuda_graphs else ""
        for size in BATCHES:
            batches = [histories[start : start + size] for start in range(0, len(histories), size)]
            found = to_outputs(join([decide(policy, batch) for batch in batches]))
            pairs = ((found[field], expected[field]) for field in ("logits", "attention", "votes"))
            compare(f"{key_of(model)}, in batches of {size}{graphs}", pairs)


def import_policies(client: policylens.Client) -> None:
    states = SAMPLES / "lunarlander-ppo.csv"
    client.import_policy(SAMPLES / "lunarlander-ppo.onnx", "lander", states=states)
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(4, 8, 8, 4), torch.nn.ReLU(), torch.nn.Flatten()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 20 * 20, 6))
    example = torch.rand(2, 4, 84, 84)
    client.import_policy(network, "cnn", concepts="pong", example=example, unit_pixels=True)


def check_streams(clients: list[policylens.Client], device: str, frames: Pixels) -> None:
    """The first client's server is on the device, and the second's on the CPU."""
    screens = [stack(frames, step, 8) for step in range(10)]
    states = np.random.default_rng(0).normal(size=(10, 8, 8))
    for name, steps in (("pong", screens), ("cnn", screens), ("lander", states)):
        answers = []
        for client in clients:
            with client.stream_many(name, 8) as games:
                answers.append([games.explain(step) for step in steps])
        if (used := answers[0][0][0].device) != device:
            sys.exit(f"{name} ran on {used}")
        compare(
            f"{name}, through stream_many",
            (
                (getattr(ours, field), getattr(theirs, field))
                for ours, theirs in zip(*answers, strict=True)
                for field in ("logits", "concept_votes")
            ),
        )


def check_training(client: policylens.Client, device: str, frames: Pixels) -> None:
    """On two GPUs if there are two, which takes NCCL."""
    config = built_in("pong").model_dump(mode="json")
    config |= {"device": device, "processes": 2 if torch.cuda.device_count() > 1 else 1}
    config["guidance"]["warm_up"] = 50
    name = client.wait(client.train(config=yaml.safe_dump(config), name="brief", steps=8192).name)
    if not np.isfinite(client.explain(name, frames[:2], first=True).logits).all():
        sys.exit("the trained model's logits are not finite")
    print(f"trained and served {name}, in {config['processes']} process(es)")


async def time_serving(server: Server, pong: Recording, runtime: Runtime) -> None:
    model, graph, frames = pong
    step = from_changes(open_sct(model, graph, runtime), frames, GAMES)
    async with AsyncExitStack() as opened:
        asks = await vectors("pong", frames, GAMES)(opened, server[0])
        rounds = {
            f"Pong, {GAMES} games, in process": in_process(step, GAMES),
            f"Pong, {GAMES} games, `stream_many`": Load(asks, server[1], GAMES),
        }
        await take_turns(rounds, seconds=2)


def check_services(pong: Recording, runtime: Runtime) -> None:
    frames, device = pong[2], runtime.device
    os.environ["POLICYLENS_CUDA_GRAPHS"] = str(runtime.cuda_graphs)
    with tempfile.TemporaryDirectory() as store:
        serve = [sys.executable, "-m", "policylens_cli", "serve", "--store", store]
        ready = partial(model_ready, "pong")
        with started([*serve, "--device", device, "--port"], ready) as server:
            with (
                private_server(Settings(store=store, device="cpu"), ["inference"]) as on_cpu,
                policylens.Client(server[0]) as client,
                policylens.Client(on_cpu) as reference,
            ):
                import_policies(client)
                check_streams([client, reference], device, frames)
                if not runtime.cuda_graphs:
                    check_training(client, device, frames)
            # gRPC's loops share one poller, so the private server's ends before this one starts.
            asyncio.run(time_serving(server, pong, runtime))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    try:
        choose_runtime(device, threads=1)
    except PreconditionError as error:
        sys.exit(f"no GPU to check: {error}")
    # Strict, so that a model fails to open if any operator would run on the CPU.
    runtimes = [
        Runtime(device, fixed_sizes=True, cuda_graphs=cuda_graphs, strict=True)
        for cuda_graphs in ((False, True) if device == "cuda" else (False,))
    ]
    pong = record("pong")
    for key in sorted(bundled_models().ids()):
        check_graph(pong if key == key_of(pong[0]) else record(key), runtimes)
    for runtime in runtimes:
        print(f"cuda_graphs: {runtime.cuda_graphs}", flush=True)
        check_services(pong, runtime)


if __name__ == "__main__":
    main()
