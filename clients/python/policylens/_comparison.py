"""Where two agents differ: the calls of SummarizerService that compare, and their result."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from policylens._connection import Connection, FilePath, all_pages
from policylens._diagnosis import REPORT_FORMATS, ReportFormat, report_format
from policylens._jobs import OnProgress, cancel_job, wait
from policylens._models import get_model, pinned
from policylens._summarizer import (
    AnySpec,
    AnyTrace,
    Columns,
    get_summary,
    predicate_source,
    stored_name,
    trace_name,
)
from policylens._summary import Summary, format_of, read_summary
from policylens.v1 import summarizer_pb2 as api
from policylens.v1 import summary_pb2
from policylens.v1.jobs_pb2 import Job
from policylens.v1.models_pb2 import Model
from policylens_common.errors import PolicyLensError, invalid

Agent = AnyTrace | Summary | Model  # a name may be a model's too
EPISODES = 30


class Comparison:
    """Has every field of its `message`: `regions`, `difference`, `figures`, `fails` and the rest.

    The server renders it from its store, so `render` and `save` need the client to be open still.
    """

    def __init__(self, message: summary_pb2.Comparison, client: Connection) -> None:
        self.message, self._client = message, client

    def __getattr__(self, field: str) -> Any:
        if field not in (*summary_pb2.Comparison.DESCRIPTOR.fields_by_name, "HasField"):
            raise AttributeError(f"a comparison has no {field!r}")
        return getattr(self.message, field)

    def render(self, format: ReportFormat = "text") -> bytes:
        """The bytes of a file."""
        return render_comparison(self._client, self.message.name, format)

    def save(self, path: FilePath) -> None:
        """Writes `render`'s bytes to `path`, whose extension picks the format."""
        Path(path).write_bytes(self.render(format_of(path, REPORT_FORMATS)))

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
        return get_comparison(client, _result(client, job, on_progress))


def get_comparison(client: Connection, name: str) -> Comparison:
    """The stored comparison `name`, such as `comparisons/{id}`."""
    return Comparison(client._summarizer.GetComparison(api.GetComparisonRequest(name=name)), client)


def list_comparisons(client: Connection) -> list[summary_pb2.Comparison]:
    """The stored comparisons, oldest first, and without their regions."""
    request = api.ListComparisonsRequest()
    found = all_pages(client._summarizer.ListComparisons, request, "comparisons")
    return sorted(found, key=lambda comparison: comparison.create_time.ToNanoseconds())


def delete_comparison(client: Connection, name: str) -> None:
    """Deletes the stored comparison `name`."""
    client._summarizer.DeleteComparison(api.DeleteComparisonRequest(name=name))


def render_comparison(client: Connection, name: str, format: ReportFormat = "text") -> bytes:
    """The stored comparison `name` as a file in `format`."""
    request = api.RenderComparisonRequest(name=name, format=report_format(format))
    return b"".join(reply.chunk for reply in client._summarizer.RenderComparison(request))


def _result(client: Connection, job: Job, on_progress: OnProgress | None) -> str:
    try:
        return wait(client, job.name, on_progress)
    except KeyboardInterrupt:  # its traces are about to be deleted
        cancel_job(client, job.name)
        raise


def _model(client: Connection, given: Agent) -> Model:
    if isinstance(given, Model):
        return given
    if not isinstance(given, str) or Path(given).suffix or stored_name(given, "traces/"):
        raise invalid("states and an environment are for two models; give their names, not traces")
    return get_model(client, given)


def _trace(client: Connection, given: Agent) -> AnyTrace:
    if isinstance(given, Summary):
        return given.message.trace
    if isinstance(given, api.Trace):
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
