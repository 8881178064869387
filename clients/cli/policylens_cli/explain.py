"""`policylens explain`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import policylens
from policylens_cli.connect import Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, as_dict, check_suffix, note
from policylens_cli.trace_options import Column, parse_columns
from policylens_common.constants import MAX_SEARCHED

app = typer.Typer()
# A decision, and the call that makes a what-if on it.
Decided = Iterator[tuple["policylens.Explanation", Callable[..., Any]]]


@app.command()
def explain(
    model: str,
    inputs: Annotated[
        list[str], typer.Argument(metavar="FRAME.png...|TRACE", help="Frames go oldest first.")
    ],
    row: Annotated[
        int | None, typer.Option(min=0, max=10**12, help="Of the trace, counting from 0.")
    ] = None,
    first: Annotated[
        bool, typer.Option("--first", help="The episode began with the first of the frames.")
    ] = False,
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
        described = client.get_model(model)
        about = described.imported
        has_grid = any(one.shape[1:] for one in about.inputs)
        is_page = bool(about.features) and not (has_grid and out and out.suffix.lower() == ".png")
        check_suffix(out, ".html" if is_page else ".png")
        if about.features and row is None:
            raise CommandError(f"{model} reads feature vectors: give a trace, and --row N")
        hidden = [_region_or_concept(text) for text in hide or ()]
        try:
            if row is None:
                steps = _on_frames(client, model, inputs, first, overlay=bool(out))
            elif about.features:
                states = client.states_until(model, inputs[0], row, columns)
                steps = _on_states(client, model, states, overlay=not is_page)
            else:
                steps = _on_played_row(client, model, inputs[0], row, overlay=bool(out))
            with steps as (explanation, what_if):
                if hide or new_values:
                    actual, explanation = what_if(hide=hidden, set=new_values)
                    note(f"with nothing {'changed' if new_values else 'hidden'}: {actual.sentence}")
        except policylens.PolicyLensError as error:
            message = re.sub(r"^frames\[(\d+)\]", lambda at: inputs[int(at[1])], error.message)
            raise CommandError(message.replace("set `first`", "add --first")) from None
        if out and is_page and row is not None:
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
        from policylens_cli.explanation_text import print_explanation  # slow to import

        print_explanation(described, explanation)


@contextmanager
def _on_frames(
    client: policylens.Client, model: str, files: list[str], first: bool, overlay: bool
) -> Decided:
    frames = [Path(name).read_bytes() for name in files]
    options: dict[str, Any] = {"first": first, "reasons": True, "overlay": overlay}
    yield (
        client.explain(model, frames, **options),
        partial(client.what_if, model, frames, **options),
    )


@contextmanager
def _on_states(client: policylens.Client, model: str, states: Any, overlay: bool) -> Decided:
    from policylens._inference import explain_options

    flips = len(states[-1]) <= MAX_SEARCHED
    with client.stream(model, fields=["action"]) as stream:
        for state in states[:-1]:
            stream.explain(state)
        stream._ask(
            explain_options(reasons=True, features=True, overlay=overlay, smallest_change=flips)
        )
        yield stream.explain(states[-1]), stream.what_if


@contextmanager
def _on_played_row(
    client: policylens.Client, model: str, trace: str, row: int, overlay: bool
) -> Decided:
    from policylens.episodes import explain_rows, played_by

    if not played_by(trace):
        raise CommandError(f"this model reads frames, so {trace} must be a trace by `play`")
    for _, explanation, stream in explain_rows(client, trace, [row], model=model, overlay=overlay):
        yield explanation, stream.what_if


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
