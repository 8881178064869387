"""Where two agents differ: the calls of SummarizerService that compare, and their result."""

import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from policylens._connection import Connection, FilePath, all_pages
from policylens._diagnosis import report_format
from policylens._jobs import OnProgress, finish
from policylens._models import get_model, pinned
from policylens._report import Report, ReportFormat
from policylens._summarizer import (
    AnySpec,
    AnyTrace,
    Columns,
    get_summary,
    predicate_source,
    stored_name,
    trace_name,
)
from policylens._summary import Summary, read_summary
from policylens.v1 import summarizer_pb2 as api
from policylens.v1 import summary_pb2
from policylens.v1.models_pb2 import Model
from policylens_common.errors import PolicyLensError, invalid

Agent = AnyTrace | Summary | Model  # a name may be a model's too
EPISODES = 30


class Comparison(Report[summary_pb2.Comparison]):
    """Where two agents differ. It has every field of its `message`: `regions`, `fails` and more."""

    def _render(self, format: ReportFormat) -> bytes:
        return render_comparison(self._client, self.message.name, format)

    def __repr__(self) -> str:
        lines = [f"  {region.label}: {region.sentence}" for region in self.message.regions]
        return "\n".join([f"A is {self.message.first} and B is {self.message.second}.", *lines])


def compare(
    client: Connection,
    first: Agent,
    second: Agent,
    *,
    states: AnyTrace | None = None,
    env: str = "",
    episodes: int = EPISODES,
    seed: int = 0,
    fail_if: str = "",
    predicates: AnySpec | None = None,
    regions: int | None = None,
    failed: str = "",
    columns: Columns | None = None,
    title: str = "",
    on_progress: OnProgress | None = None,
) -> Comparison:
    """Finds where two agents act differently, and how well each does. The result is stored.

    Args:
        first: A trace, a summary whose trace is stored, or a model. Files are not kept.
        second: Another of the same kind. Changes are from the first to the second.
        states: For models: a trace, on whose states both are run.
        env: For models: the id of a Gymnasium environment, which both play from the same seeds.
            Without `states`, they are compared on the states that either meets there.
        episodes: How many each plays.
        seed: Of the first episode; the rest count up.
        fail_if: A predicate over the result's `figures`, such as `return_change_high < 0`. It
            sets the result's `fails`.
        predicates: Your words for states. By default, the first model's.
        regions: At most this many; 10 by default.
        failed: What a failure is, such as `return < 0`. By default the bad episodes are picked.
        columns: Which column is what, for the files.
        title: The names of the two by default.
        on_progress: Called as the job advances.

    Example:
        >>> comparison = client.compare(frame, policylens.sample("lunarlander-dqn.csv"))
        >>> [region.label for region in comparison.regions]
    """
    request = api.CreateComparisonRequest(
        predicates=predicate_source(predicates),
        region_count=regions or 0,
        failed=failed,
        fail_if=fail_if,
        display_name=title,
        environment=env,
    )
    with ExitStack() as uploads:
        if states is not None or env:
            models = [_model(client, first), _model(client, second)]
            request.first_model, request.second_model = map(pinned, models)
            if states is not None:
                request.states = trace_name(client, states, columns, uploads)
            if env:
                if episodes < 1:
                    raise invalid("episodes must be at least 1")
                seeds = range(seed, seed + episodes)
                plays = [_play(client, model, env, seeds, uploads) for model in models]
                request.first_trace, request.second_trace = plays
        else:
            request.first_trace = trace_name(client, _trace(client, first), columns, uploads)
            request.second_trace = trace_name(client, _trace(client, second), columns, uploads)
        job = client._summarizer.CreateComparison(request)
        return get_comparison(client, finish(client, job.name, on_progress))


def get_comparison(client: Connection, name: str) -> Comparison:
    """A stored comparison.

    Args:
        name: `comparisons/{id}`.

    Example:
        >>> client.get_comparison(comparison.name)
    """
    return Comparison(client._summarizer.GetComparison(api.GetComparisonRequest(name=name)), client)


def list_comparisons(client: Connection) -> list[summary_pb2.Comparison]:
    """The stored comparisons, oldest first, and without their regions.

    Example:
        >>> [one.display_name for one in client.list_comparisons()]
    """
    request = api.ListComparisonsRequest()
    found = all_pages(client._summarizer.ListComparisons, request, "comparisons")
    return sorted(found, key=lambda comparison: comparison.create_time.ToNanoseconds())


def delete_comparison(client: Connection, name: str) -> None:
    """Deletes a stored comparison.

    Args:
        name: `comparisons/{id}`.

    Example:
        >>> client.delete_comparison(comparison.name)
    """
    client._summarizer.DeleteComparison(api.DeleteComparisonRequest(name=name))


def render_comparison(client: Connection, name: str, format: ReportFormat = "text") -> bytes:
    """A stored comparison, as the bytes of a file.

    Args:
        name: `comparisons/{id}`.
        format: `text`, `html` or `json`.

    Example:
        >>> print(client.render_comparison(comparison.name).decode())
    """
    request = api.RenderComparisonRequest(name=name, format=report_format(format))
    return b"".join(reply.chunk for reply in client._summarizer.RenderComparison(request))


def _model(client: Connection, given: Agent) -> Model:
    if isinstance(given, Model):
        return given
    if not isinstance(given, str) or Path(given).suffix or stored_name(given, "traces/"):
        raise invalid("states and an environment are for two models; give their names, not traces")
    return get_model(client, given)


def _trace(client: Connection, given: Agent) -> AnyTrace:
    if isinstance(given, Summary):
        return given.message.trace
    if not isinstance(given, Model | str | os.PathLike):
        return given
    if isinstance(given, Model) or _is_model(client, given):
        raise invalid("to compare two models, give states to run them on, or an environment")
    if name := stored_name(given, "summaries/"):
        return get_summary(client, name).message.trace
    if Path(given).suffix.lower() == ".json":
        with suppress(PolicyLensError):  # then it is a trace in JSON
            return read_summary(given).trace
    return given


def _is_model(client: Connection, given: FilePath) -> bool:
    if not Path(given).suffix and not Path(given).exists():
        with suppress(PolicyLensError):
            return bool(get_model(client, str(given)).name)
    return False


def _play(client: Connection, model: Model, env: str, seeds: range, uploads: ExitStack) -> str:
    """The name of a stored trace of the model's play."""
    from policylens._play_trace import write_play  # these need the `atari` extra
    from policylens.environments import in_environment

    # Amounts that happen to be few, or whole numbers, would be read as choices.
    columns = {"action_ranges": 3} if model.imported.outputs == "amounts" else None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "play.csv"
        write_play(client, in_environment(model, env), seeds, path)
        return trace_name(client, path, columns, uploads)
