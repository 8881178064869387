"""`policylens play` and `demo`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import policylens
from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.output import note, progress_bar

if TYPE_CHECKING:
    from policylens import Client, Summary
    from policylens.v1.models_pb2 import Model

app = typer.Typer()
SAMPLES = Path(__file__).with_name("samples")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("demo"), server: Server = None
) -> None:
    """Explain a game of Pong, a MountainCar trace and a LunarLander, sound and miswired."""
    with connect(server, "inference", "summarizer") as client:
        mountain_car = client.summarize(
            SAMPLES / "mountaincar-ppo.csv",
            predicates=SAMPLES / "mountaincar.yaml",
            title="Any agent's trace: a PPO agent on MountainCar",
        )
        out.mkdir(parents=True, exist_ok=True)
        try:
            _show_imported(client, out)
        except policylens.PolicyLensError as error:
            if error.code.name not in ("PERMISSION_DENIED", "UNIMPLEMENTED"):
                raise
            note(f"leaving out the imported agent: {error}")
        _play(client, client.get_model("pong"), out, others=[mountain_car])


def _show_imported(client: Client, out: Path) -> None:
    page, checked = out / "lander.html", out / "miswired.html"
    trace = SAMPLES / "lunarlander-ppo.csv"
    spec = SAMPLES / "lunarlander.yaml"
    model = client.import_policy(
        trace.with_suffix(".onnx"), "demo-lander", states=trace, predicates=spec, quiet=True
    )
    name = f"demo-lander@{model.version}"
    try:
        client.write_episode_page(name, trace, 40, page)
        client.check(SAMPLES / "lunarlander-miswired.csv", against=trace, model=name).save(checked)
    finally:
        with suppress(policylens.PolicyLensError):  # deleting needs the scope `admin`
            client.delete_model(name)
    note(f"an imported agent, step by step: {page.resolve()}")
    note(f"the same agent with a wiring fault, found: {checked.resolve()}")


@app.command()
def play(
    model: str,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="MODEL-play by default.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the first game; each adds 1.")] = 0,
    episodes: Annotated[
        int, typer.Option(min=1, help="Games for the trace and graph. The video shows the first.")
    ] = 1,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Stop each game after this many steps.")
    ] = None,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Play games, and write an explained video, their trace, its graph and report.html."""
    with connect(server, "inference", "summarizer") as client:
        found = client.get_model(model)
        out = out or Path(f"{Path(found.name).name}-play")
        _play(client, found, out, seed=seed, episodes=episodes, max_steps=max_steps)


def _play(
    client: Client,
    model: Model,
    out: Path,
    *,
    seed: int = 0,
    episodes: int = 1,
    max_steps: int | None = None,
    others: Sequence[Summary] = (),
) -> None:
    from policylens.episodes import record_episodes, write_report

    out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as advance:
        recording = record_episodes(
            client,
            model,
            out / "trace.csv",
            episodes=episodes,
            max_steps=max_steps,
            seed=seed,
            on_progress=advance,
        )
        report = write_report(client, recording, out, other_summaries=others, on_progress=advance)
    score, steps = sum(recording.returns) / episodes, sum(recording.lengths)
    games = f" on average over {episodes:,} games," if episodes > 1 else ""
    note(f"scored {score:,g}{games} in {steps:,} steps; open this:")
    print(report.resolve())
