"""Votes for imported policies: against shap and Captum, and on other people's Atari agents.

    pip install shap captum
    python benchmarks/imported.py [--only exact sampled pong ...] [--agents DIR]
    python benchmarks/imported.py --file POLICY.onnx TRACE    # a policy that gives amounts

DIR holds a3c-pong.onnx, a3c-breakout.onnx and a3c-space-invaders.onnx: the agents of
github.com/greydanus/baby-a3c, with the inputs `frames` and `state`. Times are the processor time
of the whole process, and every library has one thread.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import policylens
from policylens.environments import play
from policylens.episodes import record_episodes, write_report
from policylens_cli.play import SAMPLES
from policylens_server.policies.games import Games
from policylens_server.policies.kinds import open_policy
from policylens_server.policies.network import lift_batch
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import AllSubsets, Estimator, SampledOrders
from policylens_server.serve import private_server
from policylens_server.settings import Settings

STATES = 10  # that are explained
GAMES = {"pong": "pong@2", "space-invaders": "space-invaders@2", "breakout": "breakout"}
DECISIONS, PAGE_STEPS = 60, 300
Explainer = Callable[[np.ndarray], np.ndarray]  # from a state to votes [features, outputs]


class Subject:
    """An imported policy in process, and its file in plain ONNX Runtime."""

    def __init__(self, client: policylens.Client, name: str) -> None:
        read = partial(client.download_model, name)
        self.policy = open_policy(client.get_model(name), read, Runtime())
        self.games, self.session = Games(self.policy), plain_session(lift_batch(read("model.onnx")))
        with tempfile.TemporaryFile() as file:
            file.write(read("states.npz"))
            file.seek(0)
            kept = np.load(file)
            self.backgrounds = kept["backgrounds"].astype(np.float32)
            self.states = kept["values"][:: len(kept["values"]) // STATES].astype(np.float32)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """With the critic, which ours also runs."""
        return self.session.run(
            None, {self.policy.network.observation.name: np.asarray(rows, np.float32)}
        )[0]

    def ours(self, state: np.ndarray) -> np.ndarray:
        return self.games.show(state[None]).step().decision().concept_votes

    def by(self, estimator: Estimator, state: np.ndarray) -> np.ndarray:
        def play(shown: np.ndarray, some: slice) -> np.ndarray:
            rows = np.where(shown, state, self.backgrounds[some]).reshape(-1, len(state))
            outputs = [
                self.forward(rows[start : start + 512]) for start in range(0, len(rows), 512)
            ]
            return np.concatenate(outputs).reshape(1, *shown.shape[:2], -1)

        return estimator.attribute(play).votes[0]

    def truth(self) -> np.ndarray:
        """Exact up to 17 features. Past that it is sampled, with 50 orders to each of ours."""
        features, count = self.states.shape[1], len(self.backgrounds)
        rows = 50 * self.policy.estimator.subsets * count
        estimator = SampledOrders(features, count, rows, 10**5)
        if features <= 17:
            estimator = AllSubsets(features, count)
        return np.array([self.by(estimator, state) for state in self.states])

    def timed(self, explain: Explainer, repeats: int = 3) -> tuple[np.ndarray, float]:
        """The votes on every state, and the median ms for one."""
        explain(self.states[0])
        votes, times = [], []
        for state in np.tile(self.states, (repeats, 1)):
            began = time.process_time()
            votes.append(explain(state))
            times.append(time.process_time() - began)
        return np.reshape(
            votes, (repeats, len(self.states), *votes[0].shape)
        ), 1000 * statistics.median(times)


def plain_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options)


def exact(client: policylens.Client, about: str, states: Path | np.ndarray) -> None:
    import shap

    client.import_policy(SAMPLES / "lunarlander-ppo.onnx", "lander", states=states)
    lander = Subject(client, "lander")
    shown = np.arange(256)[:, None, None] & 1 << np.arange(8) > 0
    rows = np.where(shown, lander.states[0], lander.backgrounds).reshape(-1, 8)
    forward = min(
        lander.timed(
            lambda _, n=n: np.concatenate(list(map(lander.forward, np.split(rows, n)))), 10
        )[1]
        for n in (1, 4, 16)  # whichever size of batch is quickest
    )
    ours, our_ms = lander.timed(lander.ours, 10)
    explainer = shap.ExactExplainer(lander.forward, lander.backgrounds)
    theirs, their_ms = lander.timed(lambda state: explainer(state[None], silent=True).values[0], 10)
    print(f"8 features, {about}: the forward passes take {forward:.2f} ms")
    for name, ms in (("ours", our_ms), ("shap", their_ms)):
        print(f"  {name}: {ms:.2f} ms, {ms / forward:.2f} times that")
    print(f"  the largest difference in a vote: {np.abs(ours - theirs).max():.1g}", flush=True)


def random_policy(client: policylens.Client, features: int) -> str:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*sizes) for sizes in ((features, 64), (64, 64), (64, 1))]
    for layer in layers:  # large enough weights that the features interact
        torch.nn.init.orthogonal_(layer.weight, 2**0.5)
    network = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh(), layers[2])
    states = np.random.default_rng(0).normal(size=(1000, features))
    client.import_policy(network, f"wide-{features}", states=states, outputs="amounts")
    return f"wide-{features}"


def sampled(subject: Subject) -> None:
    import shap
    from captum.attr import ShapleyValueSampling

    features = subject.states.shape[1]
    truth = subject.truth()
    permuter = shap.PermutationExplainer(subject.forward, subject.backgrounds, seed=0)

    def mean_outputs(shown: torch.Tensor, state: np.ndarray) -> torch.Tensor:
        """Captum attributes one output, or all of those of one example, which is here a mask."""
        rows = np.where(shown[:, None].numpy() > 0, state, subject.backgrounds)
        outputs = subject.forward(rows.reshape(-1, features))
        return torch.as_tensor(outputs.reshape(*rows.shape[:2], -1).mean(1))

    def by_shap(orders: int, state: np.ndarray) -> np.ndarray:
        budget = orders * (2 * features + 1)
        return permuter(state[None], max_evals=budget, silent=True).values.reshape(features, -1)

    def by_captum(orders: int, state: np.ndarray) -> np.ndarray:
        sampler = ShapleyValueSampling(partial(mean_outputs, state=state))
        shown = torch.ones(1, features)
        votes = sampler.attribute(shown, n_samples=orders, perturbations_per_eval=features)
        return votes.numpy().reshape(-1, features).T

    def show(name: str, votes: np.ndarray, ms: float) -> None:
        error = np.sqrt(np.square(votes - truth).mean() / np.square(truth).mean())
        print(f"| {features} | {name} | {ms:.1f} | {error:.1%} |", flush=True)

    ours, allowed = subject.timed(subject.ours)
    show("ours", ours, allowed)
    show("ours, with no pooling", *subject.timed(partial(subject.by, subject.policy.estimator)))
    for name, peer in (("shap", by_shap), ("Captum", by_captum)):
        for orders in range(1, 100):  # the first budget that takes at least as long as ours
            votes, ms = subject.timed(partial(peer, orders))
            if ms >= allowed:
                break
        show(name, votes, ms)


def agent(client: policylens.Client, game: str, folder: Path, scratch: Path) -> None:
    path, name = folder / f"a3c-{game}.onnx", f"a3c-{game}"
    settings = {"frame_skip": 3, "sticky_actions": 0, "sample": True}
    model = client.import_policy(path, name, concepts=GAMES[game], **settings)

    began = time.process_time()
    steps = [
        (s.frame, s.explanation, s.reward) for s in play(client, model, 0, reasons=game == "pong")
    ]
    rate = len(steps) / (time.process_time() - began)
    session, state = plain_session(path.read_bytes()), np.zeros((1, 256), np.float32)
    output_gap = sum_gap = 0.0
    for frame, e, _ in steps:
        logits, _, state = session.run(None, {"frames": frame[None], "state": state})
        output_gap = max(output_gap, np.abs(e.logits - logits).max())
        sum_gap = max(sum_gap, np.abs(e.bias + e.concept_votes.sum(0) - logits).max())
    print(f"{name}: a whole game of {len(steps):,} steps scores {sum(s[2] for s in steps):g}")
    print(f"  {rate:.0f} frames/s, with the emulator and the client on the same core")
    print(f"  outputs are off the file's by {output_gap:.1g}, bias plus votes by {sum_gap:.1g}")

    recording = record_episodes(client, model, scratch / "trace.csv", max_steps=PAGE_STEPS)
    size = write_report(client, recording, scratch).stat().st_size
    print(f"  its page of {PAGE_STEPS} steps has {size:,} bytes")
    report = client.audit(name, decisions=DECISIONS)
    for method in report.methods:
        cost = f"alignment {method.iou:.2f}, {1000 * method.seconds:.0f} ms, " * bool(
            method.seconds
        )
        print(f"  {method.name}: {cost}faithfulness {method.fall:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["exact", "sampled", *GAMES])
    parser.add_argument("--agents", type=Path, metavar="DIR")
    parser.add_argument("--file", type=Path, nargs=2, metavar=("POLICY", "TRACE"))
    options = parser.parse_args()
    wanted = options.only or ["exact", "sampled", *(GAMES if options.agents else ())]
    if options.file:
        wanted = options.only or []
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_server(Settings(store=f"{scratch}/store")) as address,
        policylens.Client(address) as client,
    ):
        if "exact" in wanted:
            exact(client, "the lander's states", SAMPLES / "lunarlander-ppo.csv")
            # Ours and shap's both skip the rows in which a hidden value equals the real one.
            exact(client, "no two values alike", np.random.default_rng(0).normal(size=(1000, 8)))
        print("| Features | Method | ms | Error |\n|--:|---|--:|--:|")
        if "sampled" in wanted:
            for features in (17, 100):
                sampled(Subject(client, random_policy(client, features)))
        if options.file:
            client.import_policy(options.file[0], "file", states=options.file[1], outputs="amounts")
            sampled(Subject(client, "file"))
        for game in GAMES:
            if game in wanted:
                agent(client, game, options.agents, Path(scratch))


if __name__ == "__main__":
    main()
