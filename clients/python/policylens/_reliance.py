"""Calls about a model over many decisions: what it relies on, and a recorded episode."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from policylens._connection import FilePath
from policylens._explanation import Explanation
from policylens._inference import InferenceCalls, Options
from policylens._models import pinned
from policylens._summarizer import AnyTrace, Columns, SummarizerCalls
from policylens._trace_input import with_trace
from policylens.v1 import inference_pb2 as api
from policylens.v1.jobs_pb2 import Progress
from policylens.v1.models_pb2 import Model
from policylens.v1.reliance_pb2 import RelianceReport, RelianceRequest, RenderRelianceRequest
from policylens_common.errors import invalid

EPISODES = 5  # in the user's environment, for each hidden feature
SCORED = 24  # features, with the largest shares, that are hidden there


class RelianceCalls(InferenceCalls, SummarizerCalls):
    def reliance(
        self,
        model: str,
        trace: AnyTrace | None = None,
        *,
        columns: Columns | None = None,
        decisions: int = 1000,
        env: Any = None,
        episodes: int | None = None,
        max_steps: int = 1500,
        seed: int = 0,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> RelianceReport:
        """Each feature's or concept's share of the votes, over so many `decisions`.

        A policy on feature vectors is examined on `trace`, read by `columns`, or else on the states
        that it was imported with. Given a Gymnasium `env`, it also plays `episodes` (5) with each
        feature hidden. A model on frames plays its own game, twice for each hidden concept.
        Episodes start from `seed`, and stop after `max_steps`.
        """
        found = self.get_model(model)
        if env is not None and not found.imported.features:
            raise invalid(f"{found.name} reads frames, so it plays its own game: give no env")
        header = {"model": pinned(found), "decisions": decisions, "episodes": episodes}
        header |= {"max_steps": max_steps, "seed": seed}
        with with_trace(RelianceRequest, trace, columns, **header) as requests:
            for reply in self._inference.Reliance(requests):
                if on_progress and reply.HasField("progress"):
                    on_progress(reply.progress)
        report = reply.report
        if env is not None and episodes != 0:
            report.episodes, report.max_steps = episodes or EPISODES, max_steps
            report.score = self._score(found, env, report, "", seed)
            for done, entry in enumerate(scored := report.concepts[:SCORED]):
                if on_progress:
                    on_progress(Progress(stage="playing", done=done, total=len(scored)))
                entry.hidden_score = self._score(found, env, report, entry.concept, seed)
        return report

    def render_reliance(self, report: RelianceReport) -> bytes:
        """`report` as an HTML page, with a plot of each vote against its feature."""
        return self._inference.RenderReliance(RenderRelianceRequest(report=report)).html

    def states_until(
        self, model: str, trace: AnyTrace, row: int, columns: Columns | None = None
    ) -> NDArray[np.float64]:
        """The states [steps, features] that `model` needs to decide on `row` (from 0) of `trace`.

        That is the row's own, and for a recurrent policy all of its episode before it.
        """
        found = self.get_model(model)
        episode = self._read_episode(found, trace, row, columns)
        steps = episode.steps[: row - episode.first_row + 1]
        states = np.array([step.frame.features.values for step in steps])
        return states if found.imported.recurrent else states[-1:]

    def explain_row(
        self,
        model: str,
        trace: AnyTrace,
        row: int,
        *,
        columns: Columns | None = None,
        **options: Unpack[Options],
    ) -> Explanation:
        """The decision of a policy on feature vectors on `row` (from 0) of `trace`."""
        states = self.states_until(model, trace, row, columns)
        return self.explain_episode(model, states, **options)[-1]

    def write_episode_page(
        self, model: str, trace: AnyTrace, row: int, out: FilePath, columns: Columns | None = None
    ) -> None:
        """Writes to `out` a page that steps through `row`'s episode, beside the trace's graph."""
        found = self.get_model(model)
        name = found.name.removeprefix("models/")
        summary = self.summarize(
            trace,
            predicates=found.predicates.encode() or None,
            columns=columns,
            title=f"The policy of {name}",
        ).message
        episode = self._read_episode(found, summary.trace, row, None, summary=summary)
        explanations = self.explain_episode(
            pinned(found),
            (np.array(step.frame.features.values) for step in episode.steps),
            fields=["action", "warnings"],
            reasons=True,
            smallest_change=found.imported.outputs != "amounts" and len(found.concepts) <= SCORED,
        )
        for step, explanation in zip(episode.steps, explanations, strict=True):
            step.explanation.CopyFrom(explanation.message)
        header = api.EpisodeHeader(
            model=pinned(found),
            title=f"One episode by the agent {name}",
            summary=summary,
            first_row=episode.first_row,
            opening_step=row - episode.first_row,
        )
        Path(out).write_bytes(self.render_episode(header, episode.steps)["report"])

    def _read_episode(
        self, model: Model, trace: AnyTrace, row: int, columns: Columns | None, **header: Any
    ) -> api.ReadEpisodeResponse:
        header |= {"model": pinned(model), "row": row}
        with with_trace(api.ReadEpisodeRequest, trace, columns, **header) as requests:
            return self._inference.ReadEpisode(requests)

    def _score(
        self, model: Model, env: Any, report: RelianceReport, hidden: str, seed: int
    ) -> float:
        """The mean return when at each step `hidden` takes its values from another state."""
        features = model.imported.features
        replaced = np.array([model.concepts[feature.concept] == hidden for feature in features])
        stand_ins = np.reshape(report.stand_ins, (-1, len(features)))
        rng, total = np.random.default_rng(seed), 0.0
        options: Options = {
            "fields": ["action"],
            "sample": model.imported.samples_actions,
            "seed": seed,
        }
        with self.stream(pinned(model), **options) as stream:
            for episode in range(report.episodes):
                observation, _ = env.reset(seed=seed + episode)
                stream.new_episode()
                for _ in range(report.max_steps):
                    state = np.where(replaced, rng.choice(stand_ins), _flat(observation, model))
                    observation, reward, *ended, _ = env.step(stream.explain(state).action)
                    total += float(reward)
                    if any(ended):
                        break
        return total / report.episodes


def _flat(observation: Any, model: Model) -> NDArray[np.float64]:
    parts = observation if isinstance(observation, tuple) else [observation]
    if isinstance(observation, Mapping):
        parts = [observation[key] for key in model.imported.observation_keys or sorted(observation)]
    state = np.concatenate([np.ravel(part) for part in parts], dtype=np.float64)
    if len(state) != len(model.imported.features):
        raise invalid(
            f"the environment gives {len(state):,} values, but the model takes "
            f"{len(model.imported.features):,}"
        )
    return state
