"""`policylens models import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import job_progress
from policylens_cli.trace_options import Column, parse_columns
from policylens_cli.train import Annotations, uploaded

Names = Annotated[str, typer.Option(metavar="A,B,...", help="A name for each of its outputs.")]
OutputKind = Literal["logits", "probabilities", "q-values", "amounts", "gaussian"]


def import_policy(
    path: Annotated[Path, typer.Argument(metavar="POLICY.onnx")],
    name: Annotated[str | None, typer.Option(help="The file's name by default.")] = None,
    states: Annotated[
        str | None, typer.Option(metavar="TRACE", help="For a policy on feature vectors.")
    ] = None,
    concepts: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL|CONFIG", help="For a policy on frames: what finds its concepts."
        ),
    ] = None,
    terms: Annotated[
        Path | None, typer.Option(metavar="DEPLOY.yaml", help="Names its terms and joints.")
    ] = None,
    open_groups: Annotated[
        list[str] | None,
        typer.Option(
            "--open", metavar="GROUP", help="Its features vote one by one. May be repeated, or *."
        ),
    ] = None,
    other_agent: Annotated[
        bool, typer.Option("--other-agent", help="The trace's actions are not this policy's.")
    ] = False,
    outputs: Annotated[
        OutputKind | None, typer.Option(help="What its output is, if nothing else tells.")
    ] = None,
    clip: Annotated[
        float | None,
        typer.Option(help="Its amounts are clipped to ± this. By default, as the trace's."),
    ] = None,
    predicates: Annotated[
        Path | None, typer.Option(metavar="SPEC.yaml", help="Your words for states and actions.")
    ] = None,
    actions: Names = "",
    action_parts: Annotated[
        str, typer.Option(metavar="N,N,...", help="The choices in each part of its action.")
    ] = "",
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B*", help="Features that cast one vote. May be repeated."),
    ] = None,
    column: Column = None,
    annotations: Annotations = "",
    frame_skip: Annotated[int | None, typer.Option(min=1, max=16, help="That it expects.")] = None,
    sticky_actions: Annotated[
        float | None, typer.Option(min=0, max=1, help="That it expects.")
    ] = None,
    pool_frames: Annotated[
        bool | None,
        typer.Option(help="Whether it expects the maximum of a step's last two frames."),
    ] = None,
    atari_wrapper: Annotated[
        bool, typer.Option("--atari-wrapper", help="It learnt in SB3's make_atari_env.")
    ] = False,
    sample: Annotated[bool, typer.Option("--sample", help="It plays by drawing actions.")] = False,
    unit_pixels: Annotated[
        bool, typer.Option("--unit-pixels", help="It takes pixels from 0 to 1, not 0 to 255.")
    ] = False,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Register an ONNX policy from elsewhere, say how it was read, and print its name."""
    if (states is None) == (concepts is None):
        raise CommandError(
            "give --states for a policy on feature vectors, or --concepts for frames"
        )
    if not all(part.isdecimal() and len(part) < 9 for part in _listed(action_parts)):
        raise CommandError(f"--action-parts takes counts, such as 3,2, not {action_parts!r}")
    groups = {}
    for option in group or ():
        group_name, _, members = option.partition("=")
        if not members:
            raise CommandError(f"--group takes NAME=FEATURE,FEATURE, not {option!r}")
        groups[group_name.strip()] = _listed(members)
    columns = parse_columns(column)
    with connect(server, *["training"] * bool(concepts)) as client, job_progress() as show:
        model = client.import_policy(
            path,
            name or path.stem.lower(),
            states=states,
            concepts=concepts,
            terms=terms,
            open_groups=open_groups or (),
            other_agent=other_agent,
            outputs=outputs or "",
            clip=clip,
            predicates=predicates,
            action_names=_listed(actions),
            action_parts=list(map(int, _listed(action_parts))),
            groups=groups,
            columns=columns,
            annotations=uploaded(client, annotations),
            frame_skip=frame_skip,
            sticky_actions=sticky_actions,
            pool_frames=pool_frames,
            atari_wrapper=atari_wrapper,
            sample=sample,
            unit_pixels=unit_pixels,
            on_progress=show,
        )
    print(f"{model.name.removeprefix('models/')}@{model.version}")


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []
