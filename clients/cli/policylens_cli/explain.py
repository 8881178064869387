"""`policylens explain`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import policylens
from policylens_cli.connect import Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, as_dict, note, print_table

if TYPE_CHECKING:
    from policylens.inference import Options

app = typer.Typer()


@app.command()
def explain(
    model: str,
    frames: Annotated[list[Path], typer.Argument(metavar="FRAME.png...", help="Oldest first.")],
    out: Annotated[Path | None, typer.Option(help="A PNG of the frame and its votes.")] = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONCEPT|LEFT,TOP,WIDTH,HEIGHT",
            help="Explain what the agent would do with this painted out. Can be repeated.",
        ),
    ] = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Say what the agent does on the last frame, and why."""
    check_png_name(out)
    pictures = [frame.read_bytes() for frame in frames]
    options: Options = {"reasons": True, "overlay": bool(out)}
    with connect(server, "inference") as client:
        try:
            if hide:
                hidden = [_region_or_concept(text) for text in hide]
                actual, explanation = client.what_if(model, pictures, hide=hidden, **options)
                note(f"with nothing hidden: {actual.sentence}")
            else:
                explanation = client.explain(model, pictures, **options)
        except policylens.PolicyLensError as error:
            named = re.sub(r"^frames\[(\d+)\]", lambda at: str(frames[int(at[1])]), error.message)
            raise CommandError(named) from None
    if out:
        out.write_bytes(explanation.overlay)
        note(f"wrote {out}")
    if as_json:
        print(json.dumps(_as_json(explanation)))
    else:
        _print(explanation)


def check_png_name(out: Path | None) -> None:
    if out and out.suffix.lower() != ".png":
        raise CommandError(f"{out}: the name must end in .png")


def _region_or_concept(text: str) -> str | tuple[int, int, int, int]:
    if not re.fullmatch(r"\d{1,6}(, ?\d{1,6}){3}", text):
        return text
    left, top, width, height = map(int, text.split(","))
    return left, top, width, height


def _as_json(explanation: policylens.Explanation) -> dict[str, Any]:
    """The SDK's attributes, under the same names."""
    plain = (
        "action",
        "action_name",
        "action_names",
        "value",
        "concepts",
        "model_version",
        "device",
    )
    arrays = ("logits", "bias", "concept_votes", "mask", "attention", "votes")
    return (
        {name: getattr(explanation, name) for name in plain}
        | {"reasons": as_dict(explanation.reasons)}
        | {name: getattr(explanation, name).tolist() for name in arrays}
    )


def _print(explanation: policylens.Explanation) -> None:
    reasons, chance = explanation.reasons, explanation.probabilities[explanation.action]
    print(explanation.sentence)
    print(
        f"action {explanation.action} ({explanation.action_name}), probability {chance:.2f}, "
        f"value {explanation.value:.2f}, on {explanation.device}\n"
    )
    rows = [
        (seen.concept, f"{seen.margin:+.2f}", f"({seen.x:.0f}, {seen.y:.0f})", len(seen.places))
        for seen in reasons.objects
    ]
    print_table(
        ("OBJECT", "VOTE", "AT", "PATCHES"),
        [*rows, ("bias", f"{reasons.bias_margin:+.2f}", "", "")],
    )
