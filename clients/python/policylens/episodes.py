"""Whole episodes of a served model: their trace, report and frames. Needs the `atari` extra."""

import csv
import json
import tempfile
import weakref
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path

from policylens._client import Client
from policylens._connection import FilePath
from policylens._explanation import Explanation
from policylens._frames import DeltaEncoder
from policylens._inference import Stream, explain_options
from policylens._models import pinned
from policylens._play_trace import frame_row
from policylens._progress import Advance, given_or_shown, progress_bar
from policylens._summary import Summary
from policylens.environments import make_environment, play
from policylens.v1.inference_pb2 import EpisodeHeader, EpisodeStep
from policylens.v1.models_pb2 import Model
from policylens_common.atari_wrapper import NEW_LIFE
from policylens_common.constants import MAX_HISTORY
from policylens_common.errors import invalid
from policylens_common.patches import Pixels

FILES = {"video": "episode.mp4", "report": "report.html", "graph": "graph.html"}


class KeptSteps:
    """An episode's steps in a temporary file, since a long game's would fill the memory."""

    def __init__(self) -> None:
        self._file, self._ends = tempfile.TemporaryFile(), [0]  # noqa: SIM115 (closed with this)
        weakref.finalize(self, self._file.close)

    def append(self, step: EpisodeStep) -> None:
        """Keeps a copy of `step`."""
        self._file.seek(self._ends[-1])
        self._file.write(zlib.compress(step.SerializeToString(), 1))
        self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[EpisodeStep]:
        for start, end in pairwise(self._ends):
            self._file.seek(start)
            yield EpisodeStep.FromString(zlib.decompress(self._file.read(end - start)))


@dataclass
class Recording:
    """Episodes that were played. Only the first is kept whole, for the video."""

    model: Model
    trace: Path
    returns: list[float] = field(default_factory=list)  # [episodes]
    lengths: list[int] = field(default_factory=list)  # [episodes]
    first_episode: KeptSteps = field(default_factory=KeptSteps)


def record_episodes(
    client: Client,
    model: Model,
    trace: FilePath,
    *,
    episodes: int = 1,
    max_steps: int | None = None,
    seed: int = 0,
    on_progress: Advance | None = None,
) -> Recording:
    """Plays games, and writes a row for each step.

    The features are what the agent's concepts showed it, and the `lives` that it had then.

    Args:
        client: A `Client`.
        model: A model on frames, as `get_model` gave it.
        trace: The CSV file to write. The model and seed go in a file beside it, for `frames_at`.
        episodes: How many games to play.
        max_steps: Truncates each.
        seed: Game n starts from `seed + n`.
        on_progress: Gets a stage, how much is done, the total and a detail.

    Example:
        >>> recording = record_episodes(client, client.get_model("pong"), "trace.csv")
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise invalid("episodes and max_steps must be at least 1")
    recording, frames = Recording(model, Path(trace)), DeltaEncoder()
    _origin_file(trace).write_text(json.dumps({"model": pinned(model), "seed": seed}) + "\n")
    with (
        recording.trace.open("w", newline="", encoding="utf-8") as file,
        given_or_shown(on_progress, progress_bar) as tell,
    ):
        writer = csv.writer(file)
        for episode in range(episodes):
            score, filmed = 0.0, episode == 0
            steps = play(
                client, model, seed + episode, max_steps=max_steps, reasons=filmed, features=True
            )
            for index, step in enumerate(steps):
                row, score = frame_row(episode, index, step), score + step.reward
                if episode == index == 0:
                    writer.writerow(row)
                writer.writerow(row.values())
                if tell and index % 50 == 0:
                    done = (episode, episodes) if episodes > 1 else (0, 0)
                    tell("playing", *done, f"step {index:,}, score {score:,g}")
                if filmed:
                    message, frame = step.explanation.message, frames.encode(step.frame)
                    message.ClearField("features")
                    message.reasons.ClearField("objects")
                    kept = EpisodeStep(frame=frame, explanation=message, reward=step.reward)
                    kept.lives, kept.terminated = step.lives, step.terminated
                    recording.first_episode.append(kept)
            recording.returns.append(score)
            recording.lengths.append(index + 1)
    return recording


def write_report(
    client: Client,
    recording: Recording,
    out: FilePath,
    *,
    other_summaries: Sequence[Summary] = (),
    on_progress: Advance | None = None,
) -> Path:
    """Writes the graph of all the episodes, and the video of the first.

    Returns the path of `report.html`, which holds both.

    Args:
        client: A `Client`.
        recording: What `record_episodes` gave.
        out: A folder that exists.
        other_summaries: More graphs, to show below the episode.
        on_progress: Gets a stage, how much is done, the total and a detail.

    Example:
        >>> page = write_report(client, recording, ".")
    """
    out, model, steps = Path(out), recording.model, recording.first_episode
    name, games = model.name.removeprefix("models/"), len(recording.returns)
    advance = on_progress or (lambda *_: None)
    advance("making the policy graph", 0, 0, "")
    if model.predicates:
        (out / "predicates.yaml").write_text(model.predicates, encoding="utf-8")
    predicates, title = model.predicates.encode() or None, f"The policy of {name}"
    summary = client.summarize(recording.trace, predicates=predicates, title=title)
    summary.save(out / "graph.json")
    summary.save(out / "graph.svg")
    nodes = client.locate(summary, recording.trace).nodes

    def placed() -> Iterator[EpisodeStep]:
        for step, node in zip(steps, nodes, strict=False):
            step.node = node
            yield step

    header = EpisodeHeader(
        model=pinned(model),
        title=f"{'One game' if games == 1 else f'The first of {games} games'} by the agent {name}",
        summary=summary.message,
        other_summaries=[other.message for other in other_summaries],
    )
    chunks = client.render_episode_chunks(
        header, placed(), lambda done: advance("making the video", done, len(steps), "")
    )
    with ExitStack() as stack:
        files = {kind: stack.enter_context((out / file).open("wb")) for kind, file in FILES.items()}
        for kind, chunk in chunks:
            files[kind].write(chunk)
    if games > 1:  # the server has seen only the first game's frames
        advance("drawing typical steps", 0, 0, "")
        typical = explain_rows(client, recording.trace, summary.typical_rows, overlay=True)
        pictures = {row: explanation.overlay for row, explanation, _ in typical}
        summary.save(out / FILES["graph"], pictures)
    return out / FILES["report"]


def played_by(trace: FilePath) -> str | None:
    """The model, as `models/pong@2`, if `record_episodes` wrote this trace; else None.

    Args:
        trace: A file.

    Example:
        >>> played_by("trace.csv")
    """
    return _origin(trace)[0] if _origin_file(trace).is_file() else None


def frames_at(
    client: Client, trace: FilePath, rows: Iterable[int]
) -> Iterator[tuple[int, list[Pixels]]]:
    """Each of `rows` (from 0) of a trace by `record_episodes`, in order, with its frames.

    The frames are uint8 [H, W, 3], oldest first, and end with the one that the agent acted on.
    There are 16, or all since the episode began. No frame is stored. The emulator replays the
    trace's actions, and a trace that no longer fits them is refused.

    Args:
        client: A `Client`.
        trace: The file that `record_episodes` wrote.
        rows: Of that trace, from 0.

    Example:
        >>> for row, screens in frames_at(client, "trace.csv", [100]):
        ...     print(client.explain("pong", screens))
    """
    wanted, recent = set(rows), deque[Pixels](maxlen=MAX_HISTORY)
    for row, first, frame in _replay(client, trace, wanted):
        if first:
            recent.clear()
        recent.append(frame)
        if row in wanted:
            yield row, list(recent)


def explain_rows(
    client: Client,
    trace: FilePath,
    rows: Iterable[int],
    *,
    model: str = "",
    overlay: bool = False,
) -> Iterator[tuple[int, Explanation, Stream]]:
    """Each row, with its decision and reasons, and the stream that made it.

    Args:
        client: A `Client`.
        trace: The file that `record_episodes` wrote.
        rows: Of that trace, from 0.
        model: By default the one that played. A recurrent one is taken through the whole episode.
        overlay: Adds each decision's picture.

    Example:
        >>> for row, e, stream in explain_rows(client, "trace.csv", [100, 200]):
        ...     print(e.sentence)
    """
    found, wanted = client.get_model(model or _origin(trace)[0]), set(rows)
    read = {row - age for row in wanted for age in range(found.history)}
    passing, asked = explain_options(["action"]), explain_options(reasons=True, overlay=overlay)
    with client.stream(pinned(found)) as stream:
        for row, first, frame in _replay(client, trace, wanted):
            if first:
                stream.new_episode()
            if row in read or found.imported.recurrent:
                stream._ask(asked if row in wanted else passing)
                explanation = stream.explain(frame)
            if row in wanted:
                yield row, explanation, stream


def _replay(client: Client, trace: FilePath, rows: set[int]) -> Iterator[tuple[int, bool, Pixels]]:
    """Each step that leads up to one of `rows`: its row, whether it is the first, and its frame."""
    (model, seed), wanted = _origin(trace), rows.copy()
    with (
        make_environment(client.get_model(model).environment) as game,
        Path(trace).open(newline="", encoding="utf-8-sig") as file,
    ):
        for episode, group in groupby(enumerate(csv.DictReader(file)), lambda r: r[1]["episode"]):
            steps = [(n, int(r["action"]), float(r["reward"])) for n, r in group]
            last = max((row for row, _, _ in steps if row in wanted), default=None)
            if last is None:
                continue
            frame, info = game.reset(seed=seed + int(episode))
            for row, action, reward in steps[: last - steps[0][0] + 1]:
                wanted.discard(row)
                yield row, row == steps[0][0] or bool(info.get(NEW_LIFE)), frame
                frame, paid, _, _, info = game.step(action)
                if paid != reward:
                    raise invalid(f"{trace} is not as {model} played it: row {row} differs")
    if wanted:
        raise invalid(f"{trace} has no row {min(wanted)}")


def _origin_file(trace: FilePath) -> Path:
    return Path(trace).with_suffix(".play.json")


def _origin(trace: FilePath) -> tuple[str, int]:
    path = _origin_file(trace)
    try:
        origin = json.loads(path.read_bytes())
        return str(origin["model"]), int(origin["seed"])
    except (OSError, ValueError, KeyError, TypeError):
        raise invalid(f"{path} must name the model and seed that played {trace}") from None
