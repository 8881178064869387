"""Calls about a model over many decisions: what it relies on, and a recorded episode."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens._connection import Connection, FilePath, all_pages, final_report
from policylens._explanation import Explanation
from policylens._inference import (
    add_what_is_drawn,
    explain_each,
    explain_episode,
    explain_options,
    render_episode,
    stream,
)
from policylens._models import get_model, pinned
from policylens._progress import given_or_shown, stage_progress
from policylens._report import Report, ReportFormat, as_json
from policylens._summarizer import AnyTrace, Columns, summarize
from policylens._summary import Summary
from policylens._trace_input import with_trace
from policylens.v1 import inference_pb2 as api
from policylens.v1.jobs_pb2 import Progress
from policylens.v1.models_pb2 import Model
from policylens.v1.reliance_pb2 import (
    DeleteRelianceReportRequest,
    GetRelianceReportRequest,
    ListRelianceReportsRequest,
    RelianceReport,
    RelianceRequest,
    RenderRelianceRequest,
)
from policylens_common.errors import invalid

EPISODES = 5  # in the user's environment, for each hidden feature
SCORED = 24  # features, with the largest shares, that are hidden there
SEARCHED = 24  # with more features, a smallest change at every step would make a page slow


class Reliance(Report[RelianceReport]):
    """What a model uses. It has every field of its `message`: `concepts`, `score` and more."""

    def __repr__(self) -> str:
        lines = [f"  {one.share:6.1%}  {one.concept}" for one in self.message.concepts]
        return "\n".join([f"What {self.message.model.removeprefix('models/')} relies on", *lines])

    def _render(self, format: ReportFormat) -> bytes:
        if format == "html":
            return render_reliance(self._client, self.message)
        return as_json(self.message) if format == "json" else f"{self!r}\n".encode()


def reliance(
    client: Connection,
    model: str,
    trace: AnyTrace | None = None,
    *,
    columns: Columns | None = None,
    decisions: int = 1000,
    env: Any = None,
    episodes: int | None = None,
    max_steps: int = 1500,
    seed: int = 0,
    keep: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Reliance:
    """Each feature's or concept's share of the votes, over many decisions.

    Args:
        model: A model on frames plays its own game, and then again with each concept hidden.
        trace: For a policy on feature vectors. By default, the states that it was imported with.
        columns: Which column is what, such as `{"action": "move"}`.
        decisions: How many to examine.
        env: A Gymnasium environment, in which a policy on feature vectors plays with each feature
            hidden.
        episodes: To play with each thing hidden: by default 5 in `env`, and 2 on frames.
        max_steps: Of each episode.
        seed: Of the first episode.
        keep: Stores the report, under its `name`.
        on_progress: Is told of each stage.

    Example:
        >>> report = client.reliance("lander", frame)
        >>> {one.concept: one.share for one in report.concepts}
    """
    found = get_model(client, model)
    if env is not None and not found.imported.features:
        raise invalid(f"{found.name} reads frames, so it plays its own game: give no env")
    if env is not None and keep:
        raise invalid("the scores in your own env cannot be stored: give env or keep, not both")
    header = {"model": pinned(found), "decisions": decisions, "episodes": episodes}
    header |= {"max_steps": max_steps, "seed": seed, "keep": keep}
    with with_trace(RelianceRequest, trace, columns, **header) as requests:
        report: RelianceReport = final_report(client._inference.Reliance(requests), on_progress)
    if env is not None and episodes != 0:
        report.episodes, report.max_steps = episodes or EPISODES, max_steps
        report.score = _score(client, found, env, report, [], seed)
        with given_or_shown(on_progress, stage_progress) as tell:
            for done, entry in enumerate(scored := report.concepts[:SCORED]):
                if tell:
                    tell(Progress(stage="playing", done=done, total=len(scored)))
                entry.hidden_score = _score(client, found, env, report, [entry.concept], seed)
    return Reliance(report, client)


def get_reliance(client: Connection, name: str) -> Reliance:
    """A reliance report that was kept.

    Args:
        name: `relianceReports/{id}`.

    Example:
        >>> client.get_reliance(client.reliance("lander", keep=True).name)
    """
    return Reliance(
        client._inference.GetRelianceReport(GetRelianceReportRequest(name=name)), client
    )


def list_reliances(client: Connection) -> list[RelianceReport]:
    """The reliance reports that were kept, oldest first, and without their plots.

    Example:
        >>> [report.model for report in client.list_reliances()]
    """
    request = ListRelianceReportsRequest()
    found = all_pages(client._inference.ListRelianceReports, request, "reliance_reports")
    return sorted(found, key=lambda report: report.create_time.ToNanoseconds())


def delete_reliance(client: Connection, name: str) -> None:
    """Deletes a reliance report that was kept.

    Args:
        name: `relianceReports/{id}`.

    Example:
        >>> client.delete_reliance(report.name)
    """
    client._inference.DeleteRelianceReport(DeleteRelianceReportRequest(name=name))


def render_reliance(client: Connection, report: Reliance | RelianceReport) -> bytes:
    """An HTML page, with a plot of each vote against its feature.

    Args:
        report: What `reliance` gave.

    Example:
        >>> page = client.render_reliance(client.reliance("lander"))
    """
    message = report.message if isinstance(report, Reliance) else report
    return client._inference.RenderReliance(RenderRelianceRequest(report=message)).html


def states_until(
    client: Connection, model: str, trace: AnyTrace, row: int, columns: Columns | None = None
) -> NDArray[np.float64]:
    """The states [steps, features] that a model needs to decide on one row of a trace.

    That is the row's own, and for a recurrent policy all of its episode before it.

    Args:
        model: An imported policy on feature vectors.
        trace: A file, a DataFrame, a dictionary of arrays [steps, ...], or a stored trace.
        row: Its place in the trace, from 0.
        columns: Which column is what, such as `{"action": "move"}`.

    Example:
        >>> states = client.states_until("lander", frame, 40)
    """
    found = get_model(client, model)
    episode = read_episode(client, found, trace, row, columns)
    steps = episode.steps[: row - episode.first_row + 1]
    states = np.array([step.frame.features.values for step in steps])
    return states if found.imported.recurrent else states[-1:]


def explain_row(
    client: Connection,
    model: str,
    trace: AnyTrace,
    row: int,
    *,
    columns: Columns | None = None,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> Explanation:
    """The decision on one row of a trace. A recurrent policy is taken through its episode first.

    The other options are those of `explain`.

    Args:
        model: An imported policy on feature vectors.
        trace: A file, a DataFrame, a dictionary of arrays [steps, ...], or a stored trace.
        row: Its place in the trace, from 0.
        columns: Which column is what, such as `{"action": "move"}`.

    Example:
        >>> client.explain_row("lander", policylens.sample("lunarlander-ppo.csv"), 40)
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    states = states_until(client, model, trace, row, columns)
    add_what_is_drawn(options, [])
    return explain_each(client, get_model(client, model), states, options)[-1]


def write_episode_page(
    client: Connection,
    model: str,
    trace: AnyTrace,
    row: int,
    out: FilePath,
    columns: Columns | None = None,
    summary: Summary | None = None,
) -> None:
    """Writes a page that steps through a row's episode, beside the trace's policy graph.

    Args:
        model: An imported policy on feature vectors.
        trace: A file, a DataFrame, a dictionary of arrays [steps, ...], or a stored trace.
        row: Its place in the trace, from 0.
        out: The HTML file to write.
        columns: Which column is what, such as `{"action": "move"}`.
        summary: The graph of a stored trace. By default one is made, and stored.

    Example:
        >>> client.write_episode_page("lander", frame, 40, "episode.html")
    """
    found = get_model(client, model)
    name = found.name.removeprefix("models/")
    summary = summary or summarize(
        client,
        trace,
        predicates=found.predicates.encode() or None,
        columns=columns,
        title=f"The policy of {name}",
    )
    episode = read_episode(client, found, summary.trace, row, None, summary=summary.message)
    explanations = explain_episode(
        client,
        pinned(found),
        (np.array(step.frame.features.values) for step in episode.steps),
        fields=["action", "warnings"],
        reasons=True,
        smallest_change=len(found.imported.features) <= SEARCHED,
    )
    for step, explanation in zip(episode.steps, explanations, strict=True):
        step.explanation.CopyFrom(explanation.message)
    header = api.EpisodeHeader(
        model=pinned(found),
        title=f"One episode by the agent {name}",
        summary=summary.message,
        first_row=episode.first_row,
        opening_step=row - episode.first_row,
    )
    Path(out).write_bytes(render_episode(client, header, episode.steps)["report"])


def read_episode(
    client: Connection,
    model: Model,
    trace: AnyTrace,
    row: int,
    columns: Columns | None,
    **header: Any,
) -> api.ReadEpisodeResponse:
    """The steps around `row` of `trace`, as the states that `model` takes."""
    header |= {"model": pinned(model), "row": row}
    with with_trace(api.ReadEpisodeRequest, trace, columns, **header) as requests:
        return client._inference.ReadEpisode(requests)


def _score(
    client: Connection, model: Model, env: Any, report: RelianceReport, hidden: list[str], seed: int
) -> float:
    """The mean return with those concepts `hidden` at every step."""
    states, actions = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    total = 0.0
    sample = model.imported.samples_actions
    with stream(client, pinned(model), fields=["action"], sample=sample, seed=seed) as game:
        for episode in range(report.episodes):
            observation, _ = env.reset(seed=seed + episode)
            game.new_episode()
            for _ in range(report.max_steps):
                state = api.FeatureVector(values=_flat(observation, states, model), hidden=hidden)
                action = _in_space(game.explain(state).action, actions)
                observation, reward, *ended, _ = env.step(action)
                total += float(reward)
                if any(ended):
                    break
    return total / report.episodes


def _flat(observation: Any, space: Any, model: Model) -> list[float]:
    """In the order of the model's keys or feature names, if it has those, or else of the space."""
    from policylens._observations import flatten  # needs Gymnasium

    about = model.imported
    if isinstance(observation, Mapping) and set(about.observation_keys) == set(observation):
        observation, space = [observation[key] for key in about.observation_keys], None
    parts = list(flatten(observation, space))
    if len(parts) != len(about.features):
        raise invalid(
            f"the environment gives {len(parts):,} values, but the model takes "
            f"{len(about.features):,}"
        )
    named = {part.name: part for part in parts}
    if all(feature.name in named for feature in about.features):
        parts = [named[feature.name] for feature in about.features]
    return [float(part.value) for part in parts]


def _in_space(action: Any, space: Any) -> Any:
    """A policy numbers its choices from 0, and gives its amounts flat."""
    if space is None:
        return action
    shaped = np.reshape(action, space.shape) + getattr(space, "start", 0)
    return shaped.astype(space.dtype) if space.shape else int(shaped)
