"""Runs Reliance on a stored model, yielding its progress and then its report."""

import io
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np

from policylens.v1.inference_pb2 import ExplainOptions, Explanation
from policylens.v1.jobs_pb2 import Progress
from policylens.v1.reliance_pb2 import RelianceRequest, RelianceResponse
from policylens_server.errors import InvalidInputError
from policylens_server.explain.features import feature_stem
from policylens_server.explain.reliance import measure_reliance, score_without
from policylens_server.inference.replies import Replier
from policylens_server.models.contract import STATES, Decision, reads_frames
from policylens_server.models.registry import key_of
from policylens_server.policies.play import play_games
from policylens_server.policies.sct.policy import Engine
from policylens_server.policies.shapley import Doubles
from policylens_server.policies.states import State
from policylens_server.policies.trace_states import States, pick_rows, states_at
from policylens_server.rpc.host import Host
from policylens_server.rpc.trace_input import read_trace_input

DEFAULT_DECISIONS, MAX_DECISIONS = 1000, 10_000
DEFAULT_EPISODES, MAX_EPISODES = 2, 100
DEFAULT_STEPS = 1500
MAX_VOTES = 50_000_000  # decisions × concepts × actions
Examined = Iterator[tuple[Decision, dict[str, float]]]  # with the features that it was made on


def run_reliance(
    host: Host, engine: Engine, request: RelianceRequest, upload: Path
) -> Iterator[RelianceResponse]:
    model, count = engine.model, request.decisions or DEFAULT_DECISIONS
    episodes = request.episodes if request.HasField("episodes") else DEFAULT_EPISODES
    if not (
        0 < count <= MAX_DECISIONS and 0 <= episodes <= MAX_EPISODES and request.max_steps >= 0
    ):
        raise InvalidInputError(
            f"decisions must be from 1 to {MAX_DECISIONS:,}, episodes from 0 to {MAX_EPISODES}, "
            "and max_steps above 0"
        )
    count = min(count, MAX_VOTES // (len(model.concepts) * len(model.actions)))
    if not reads_frames(model):
        kept = np.load(io.BytesIO(host.models.read(model, STATES)))
        states = States(kept["values"], kept["starts"])
        if request.HasField("trace"):
            trace = read_trace_input(host.store, request.trace, upload)
            states = states_at(model, trace, pick_rows(trace, count, model.imported.recurrent))
        count, examined = min(count, len(states.values)), _on_states(engine, states)
    elif request.HasField("trace"):
        raise InvalidInputError(f"{model.name} reads frames, so it plays its game: give no trace")
    else:
        examined = _in_play(engine, request.seed)

    decisions, rows = [], []
    for done, (decision, features) in enumerate(islice(examined, count)):
        decisions.append((decision.concept_votes, decision.bias))
        rows.append(list(features.values()))
        if done % 20 == 0:
            yield RelianceResponse(progress=Progress(stage="explaining", done=done, total=count))
    votes, biases = (np.array(column, np.float64) for column in zip(*decisions, strict=True))
    columns = dict(zip(features, np.array(rows).T, strict=True))
    report = measure_reliance(model, votes, biases, _by_concept(engine, columns))
    report.model = f"models/{key_of(model)}"

    if not reads_frames(model):
        report.stand_ins.extend(kept["backgrounds"].ravel().tolist())
    elif episodes:
        report.episodes, report.max_steps = episodes, request.max_steps or DEFAULT_STEPS
        hidden = [None, *(list(model.concepts).index(one.concept) for one in report.concepts)]
        games, scores = list(product(hidden, range(request.seed, request.seed + episodes))), []
        for done, (concept, seed) in enumerate(games):
            yield RelianceResponse(progress=Progress(stage="playing", done=done, total=len(games)))
            scores.append(score_without(engine, concept, seed, report.max_steps))
        report.score, *without = np.reshape(scores, (-1, episodes)).mean(1)
        for entry, score in zip(report.concepts, without, strict=True):
            entry.hidden_score = score
    yield RelianceResponse(report=report)


def _on_states(engine: Engine, states: States) -> Examined:
    memory, names = None, [feature.name for feature in engine.model.imported.features]
    for values, starts in zip(*states, strict=True):
        memory, decision = engine.step(None if starts else memory, State(values))
        yield decision, dict(zip(names, values, strict=True))


def _in_play(engine: Engine, seed: int) -> Examined:
    replier = Replier(engine, ExplainOptions(features=True))
    for _, step in play_games(engine, seed):
        reply = Explanation()
        replier.fill(reply, step.screen, step.memory, step.decision)
        yield step.decision, {feature.name: feature.value for feature in reply.features}


def _by_concept(engine: Engine, columns: dict[str, Doubles]) -> list[dict[str, Doubles]]:
    model = engine.model
    measures: list[dict[str, Doubles]] = [{} for _ in model.concepts]
    if reads_frames(model):
        stems = [feature_stem(concept) for concept in model.concepts]
        for name, values in columns.items():
            owner = max((stem for stem in stems if name.startswith(f"{stem}_")), key=len)
            measures[stems.index(owner)][name] = values
    for feature in model.imported.features:
        measures[feature.concept][feature.label or feature.name] = columns[feature.name]
    return measures
