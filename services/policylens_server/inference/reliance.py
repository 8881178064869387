"""Runs Reliance on a stored model, yielding its progress and then its report."""

from collections.abc import Generator, Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np

from policylens.v1.jobs_pb2 import Progress
from policylens.v1.reliance_pb2 import RelianceReport, RelianceRequest, RelianceResponse
from policylens_server import npz
from policylens_server.errors import InvalidInputError
from policylens_server.explain.reliance import measure_reliance
from policylens_server.models.contract import STATES, Decision, Observation
from policylens_server.models.registry import key_of
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.play import play_games
from policylens_server.policies.policy import Policy
from policylens_server.policies.reliance import decide_on, score_without
from policylens_server.policies.trace_states import States, pick_rows, states_at
from policylens_server.rpc.host import Host
from policylens_server.rpc.trace_input import read_trace_input
from policylens_server.storage.reliance_reports import RelianceReports

DEFAULT_DECISIONS, MAX_DECISIONS = 1000, 10_000
DEFAULT_EPISODES, MAX_EPISODES = 2, 100
DEFAULT_STEPS = 1500
MAX_VOTES = 50_000_000  # decisions × concepts × actions


def run_reliance(
    host: Host, policy: Policy, request: RelianceRequest, upload: Path
) -> Iterator[RelianceResponse]:
    model, count = policy.model, request.decisions or DEFAULT_DECISIONS
    episodes = request.episodes if request.HasField("episodes") else DEFAULT_EPISODES
    if not (
        0 < count <= MAX_DECISIONS and 0 <= episodes <= MAX_EPISODES and request.max_steps >= 0
    ):
        raise InvalidInputError(
            f"decisions must be from 1 to {MAX_DECISIONS:,}, episodes from 0 to {MAX_EPISODES}, "
            "and max_steps above 0"
        )
    count = min(count, MAX_VOTES // (len(model.concepts) * len(model.actions)))
    if isinstance(policy, FramePolicy):
        if request.HasField("trace"):
            raise InvalidInputError(
                f"{model.name} reads frames, so it plays its game: give no trace"
            )
        steps = ((step.frame, step.decision) for step in play_games(policy, request.seed))
        report = yield from _examine(policy, steps, count)
        if episodes:
            report.episodes, report.max_steps = episodes, request.max_steps or DEFAULT_STEPS
            yield from _score(policy, report, request.seed)
    else:
        kept = npz.unpack(host.models.read(model, STATES))
        states = States(kept["values"], kept["starts"])
        if request.HasField("trace"):
            trace = read_trace_input(
                host.store, request.trace, upload, len(model.imported.features)
            )
            states = states_at(model, trace, pick_rows(trace, count, policy.recurrent))
        count = min(count, len(states.values))
        report = yield from _examine(policy, decide_on(policy, states), count)
        report.stand_ins.extend(kept["backgrounds"].ravel().tolist())
    if request.keep:
        report.trace = request.trace.name
        RelianceReports(host.store).keep(report)
    yield RelianceResponse(report=report)


def _examine(
    policy: Policy, steps: Iterator[tuple[Observation, Decision]], count: int
) -> Generator[RelianceResponse, None, RelianceReport]:
    rows = []
    for done, (observation, decision) in enumerate(islice(steps, count)):
        values = policy.wording.measure(observation, decision)
        rows.append((decision.concept_votes, decision.bias, values))
        if done % 20 == 0:
            yield RelianceResponse(progress=Progress(stage="explaining", done=done, total=count))
    votes, biases, measured = (np.array(column, np.float64) for column in zip(*rows, strict=True))
    report = measure_reliance(policy.model, votes, biases, policy.wording.measures, measured)
    report.model = f"models/{key_of(policy.model)}"
    return report


def _score(
    policy: FramePolicy, report: RelianceReport, first_seed: int
) -> Iterator[RelianceResponse]:
    """Plays with nothing hidden, and then with each concept hidden."""
    hidden = [None, *(entry.concept for entry in report.concepts)]
    games, scores = list(product(hidden, range(first_seed, first_seed + report.episodes))), []
    for done, (concept, seed) in enumerate(games):
        yield RelianceResponse(progress=Progress(stage="playing", done=done, total=len(games)))
        scores.append(score_without(policy, concept, seed, report.max_steps))
    report.score, *without = np.reshape(scores, (-1, report.episodes)).mean(1)
    for entry, score in zip(report.concepts, without, strict=True):
        entry.hidden_score = score
