"""`policylens explain`."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import policylens
from policylens_cli.connect import Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, as_dict, check_suffix, note, print_table
from policylens_cli.trace_options import Column, parse_columns

app = typer.Typer()


@app.command()
def explain(
    model: str,
    inputs: Annotated[
        list[str], typer.Argument(metavar="FRAME.png...|TRACE", help="Frames go oldest first.")
    ],
    row: Annotated[
        int | None, typer.Option(min=0, max=10**12, help="Of the trace, counting from 0.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A .png of the frame's votes, or an .html page of the row's episode."),
    ] = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONCEPT|LEFT,TOP,WIDTH,HEIGHT",
            help="Explain what the agent would do with this hidden. Can be repeated.",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FEATURE=VALUE", help="The same, with a feature changed."),
    ] = None,
    column: Column = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Say what the agent does on the last frame, or on a row of a trace, and why."""
    if row is not None and inputs[1:]:
        raise CommandError("--row takes one trace")
    columns, new_values = parse_columns(column), dict(map(_assignment, changes or ()))
    with connect(server, "inference", *["summarizer"] * bool(out and row is not None)) as client:
        about = client.get_model(model).imported
        check_suffix(out, ".html" if about.features else ".png")
        options: dict[str, Any] = {"reasons": True}
        observations: Any
        if not about.features:
            observations, options["overlay"] = _frames(client, inputs, row), bool(out)
        elif row is None:
            raise CommandError(f"{model} reads feature vectors: give a trace, and --row N")
        else:
            observations = client.states_until(model, inputs[0], row, columns)
            options |= {"features": True, "smallest_change": about.outputs != "amounts"}
        try:
            if hide or new_values:
                hidden = [_region_or_concept(text) for text in hide or ()]
                actual, explanation = client.what_if(
                    model, observations, hide=hidden, set=new_values, **options
                )
                note(f"with nothing {'changed' if new_values else 'hidden'}: {actual.sentence}")
            elif about.features:
                explanation = client.explain_episode(model, observations, **options)[-1]
            else:
                explanation = client.explain(model, observations, **options)
        except policylens.PolicyLensError as error:
            place = (lambda at: inputs[int(at[1])]) if row is None else (lambda _: f"row {row}")
            raise CommandError(re.sub(r"^frames\[(\d+)\]", place, error.message)) from None
        if out and about.features and row is not None:
            client.write_episode_page(model, inputs[0], row, out, columns)
        elif out:
            out.write_bytes(explanation.overlay)
    if out:
        note(f"wrote {out}")
    for warning in explanation.warnings:
        note(f"warning: {warning}")
    if as_json:
        print(json.dumps(_as_json(explanation)))
    else:
        _print(explanation)


def _frames(client: policylens.Client, inputs: list[str], row: int | None) -> list[Any]:
    if row is None:
        return [Path(name).read_bytes() for name in inputs]
    from policylens.episodes import frames_at, played_by

    if not played_by(inputs[0]):
        raise CommandError(f"this model reads frames, so {inputs[0]} must be a trace by `play`")
    ((_, frames),) = frames_at(client, inputs[0], [row])
    return frames


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise CommandError(f"--set takes FEATURE=NUMBER, not {text!r}") from None


def _region_or_concept(text: str) -> str | tuple[int, int, int, int]:
    if not re.fullmatch(r"\d{1,6}(, ?\d{1,6}){3}", text):
        return text
    left, top, width, height = map(int, text.split(","))
    return left, top, width, height


def _as_json(explanation: policylens.Explanation) -> dict[str, Any]:
    """The SDK's attributes, under the same names."""
    import numpy as np

    plain = ("action_name", "action_names", "concepts", "model_version", "device", "warnings")
    arrays = ["logits", "bias", "concept_votes", "standard_errors"]
    result = {"action": np.asarray(explanation.action).tolist()}
    result |= {"value": None if math.isnan(explanation.value) else explanation.value}
    result |= {name: getattr(explanation, name) for name in plain}
    result["reasons"] = as_dict(explanation.reasons)
    if explanation.features:
        change = explanation.smallest_change
        result |= {"features": explanation.features, "smallest_change": change and as_dict(change)}
    else:
        arrays += ["mask", "attention", "votes"]
    # JSON has no -inf, which some policies give a masked action.
    return result | {name: np.nan_to_num(getattr(explanation, name)).tolist() for name in arrays}


def _print(explanation: policylens.Explanation) -> None:
    reasons, action, facts = explanation.reasons, explanation.action, []
    print(*(part.sentence for part in reasons.parts or [reasons]), sep="\n")
    if explanation.smallest_change:
        print(explanation.smallest_change.sentence)
    if isinstance(action, int):
        facts.append(f"action {action} ({explanation.action_name})")
        if explanation.message.outputs != "q-values":
            facts.append(f"probability {explanation.probabilities[action]:.2f}")
    if not math.isnan(explanation.value):
        facts.append(f"value {explanation.value:.2f}")
    print(", ".join([*facts, f"on {explanation.device}"]), end="\n\n")
    bias = ("bias", f"{reasons.bias_margin:+.2f}", "", "")
    if features := explanation.features:
        votes = sorted(
            zip(reasons.concept_margins, explanation.concepts, strict=True), reverse=True
        )
        shown = [
            (name, f"{margin:+.2f}", f"{features[name]:.4g}" if name in features else "")
            for margin, name in votes
        ]
        return print_table(("FEATURE", "VOTE", "VALUE"), [*shown, bias[:3]])
    rows = [
        (seen.concept, f"{seen.margin:+.2f}", f"({seen.x:.0f}, {seen.y:.0f})", len(seen.places))
        for seen in reasons.objects
    ]
    remembered = [
        (name, f"{margin:+.2f}", "out of view", "")
        for name, margin in zip(explanation.concepts, reasons.concept_margins, strict=True)
        if margin
        and all(seen.concept != name for seen in reasons.objects)
        and explanation.message.outputs
    ]
    return print_table(("OBJECT", "VOTE", "AT", "PATCHES"), [*rows, *remembered, bias])
