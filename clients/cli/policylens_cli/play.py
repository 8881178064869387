"""`policylens play` and `demo`."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.output import Advance, note, progress_bar

if TYPE_CHECKING:
    from policylens import Client, Summary
    from policylens.v1.inference_pb2 import EpisodeStep
    from policylens.v1.models_pb2 import Model

app = typer.Typer()
SAMPLES = Path(__file__).with_name("samples")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("demo"), server: Server = None
) -> None:
    """Explain a game of Pong and a MountainCar agent, in one report.html."""
    with connect(server, "inference", "summarizer") as client:
        mountain_car = client.summarize(
            SAMPLES / "mountaincar-ppo.csv",
            predicates=SAMPLES / "mountaincar.yaml",
            title="Any agent's trace: a PPO agent on MountainCar",
        )
        _play(client, client.get_model("pong"), 0, out, [mountain_car])


@app.command()
def play(
    model: str,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="MODEL-play by default.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    server: Server = None,
) -> None:
    """Play a game, and write its explained video, trace, policy graph and report.html."""
    with connect(server, "inference", "summarizer") as client:
        found = client.get_model(model)
        _play(client, found, seed, out or Path(f"{Path(found.name).name}-play"), [])


def _play(client: Client, model: Model, seed: int, out: Path, others: Sequence[Summary]) -> None:
    from policylens.models import pinned
    from policylens.v1.inference_pb2 import EpisodeHeader

    out.mkdir(parents=True, exist_ok=True)
    name, trace = model.name.removeprefix("models/"), out / "trace.csv"
    with progress_bar() as advance:
        steps = list(_record(client, model, seed, trace, advance))
        advance("making the policy graph", 0, 0, "")
        if model.predicates:
            (out / "predicates.yaml").write_text(model.predicates, encoding="utf-8")
        predicates = model.predicates.encode() or None
        summary = client.summarize(
            trace,
            predicates=predicates,
            predicates_only=bool(predicates),
            title=f"The policy of {name}",
        )
        summary.save(out / "graph.json")
        summary.save(out / "graph.svg")
        for step, node in zip(steps, client.locate(summary, trace).nodes, strict=True):
            step.node = node

        header = EpisodeHeader(
            model=pinned(model),
            title=f"One game by the agent {name}",
            summary=summary.message,
            other_summaries=[other.message for other in others],
        )
        files = client.render_episode(
            header, steps, lambda done: advance("making the video", done, len(steps), "")
        )
    for file, content in (
        ("episode.mp4", "video"),
        ("graph.html", "graph"),
        ("report.html", "report"),
    ):
        (out / file).write_bytes(files[content])
    note(f"scored {sum(step.reward for step in steps):,g} in {len(steps):,} steps; open this:")
    print((out / "report.html").resolve())


def _record(
    client: Client, model: Model, seed: int, trace: Path, advance: Advance
) -> Iterator[EpisodeStep]:
    """Plays a game, writing its trace: the features are what the agent's concepts showed it."""
    from policylens.atari import play
    from policylens.frames import DeltaEncoder
    from policylens.v1.inference_pb2 import EpisodeStep

    frames, score = DeltaEncoder(), 0.0
    with trace.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for index, step in enumerate(play(client, model, seed, reasons=True, features=True)):
            seen, score = step.explanation, score + step.reward
            row = {"episode": 0, "step": index, **seen.features, "action": seen.action}
            row |= {"reward": step.reward, "value": round(seen.value, 4)}
            row |= {f"prob_{a}": round(p, 6) for a, p in enumerate(seen.probabilities.tolist())}
            row |= {"terminated": int(step.terminated), "truncated": int(step.truncated)}
            if index == 0:
                writer.writerow(row)
            writer.writerow(row.values())
            if index % 50 == 0:
                advance("playing", 0, 0, f"step {index:,}, score {score:,g}")
            seen.message.ClearField("features")
            frame = frames.encode(step.frame)
            yield EpisodeStep(frame=frame, explanation=seen.message, reward=step.reward)
