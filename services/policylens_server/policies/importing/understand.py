"""Settles on one reading of a file's scores, or refuses it, and says what it understood."""

from dataclasses import replace

import numpy as np

from policylens.v1.models_pb2 import ImportSettings
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles
from policylens_server.policies.importing import readings
from policylens_server.policies.importing.agreement import Taken
from policylens_server.policies.importing.bounds import Bounds
from policylens_server.policies.importing.exported import ExportedFile
from policylens_server.policies.importing.heads import SWITCHES
from policylens_server.policies.importing.readings import Reading
from policylens_server.traces.table import listing

BY_USER, BY_GRAPH, BY_TRACE = "as you said", "as the file shows", "as the trace's actions show"


def settle(
    file: ExportedFile, scores: Doubles, taken: Taken | None, settings: ImportSettings
) -> Reading:
    """`scores` is [steps, size]: the heads', side by side."""
    size, origins = scores.shape[1], file.graph.origins(file.heads[0].tensor)
    is_squashed = all(file.graph.maker(origin).op_type == "Tanh" for origin in origins)

    def compared(reading: Reading) -> Reading:
        if settings.HasField("clip"):
            reading = replace(reading, bounds=Bounds.within(settings.clip, reading.amounts))
        return readings.compare(reading, scores, taken, is_squashed) if taken else reading

    def reproduces(reading: Reading) -> bool:
        return bool(reading.agreement and reading.agreement.closeness == 1)

    # Zeros throughout usually fill a column that has no actions to hold.
    is_filler = taken is not None and not taken.numbers.any()
    reading = _in_graph(file, settings) or _declared(settings, size)
    named = file.heads[0].kind or "probabilities" * readings.are_probabilities(scores)
    if not reading and taken:
        choice_kind = named if named in ("q-values", "probabilities") else "logits"
        fitting = [
            compared(replace(one, kind=choice_kind, source=BY_TRACE))
            for one in readings.fitting(taken, size)
            if not (one.choices if named == "amounts" else named and one.amounts)
        ]
        reading = readings.best([one for one in fitting if not is_filler or reproduces(one)], taken)
    if not reading:
        if not (kind := named or _likely_kind(file)):
            raise _untold(file, size, taken is not None and not is_filler)
        reading = replace(readings.as_declared(settings, kind, size), source=BY_GRAPH)
    if not reading.agreement:
        reading = compared(reading)
    if is_filler and not reproduces(reading):
        reading, taken = replace(reading, agreement=None, names={}), None
    if taken and not (reading.agreement and reading.agreement.holds):
        if not settings.other_agent:
            raise _disagrees(reading, taken)
        reading = replace(reading, names={})
    verdict = f"It {_agreement(reading, taken)}." if taken else ""
    reading = replace(reading, verdict=verdict)
    return _as_run(file, reading, scores, taken, settings)


def in_sentences(file: ExportedFile, reading: Reading) -> list[str]:
    shapes = [f"{port.name!r} {list(file.row_shape(port))}" for port in file.observations]
    takes = f"It reads {', '.join(shapes[:12])}{', …' * (len(shapes) > 12)}."
    if file.states:
        takes += f" Its memory is {listing(port.name for port in file.states)}."
    if file.mask:
        takes += f" It takes a mask in {file.mask.name!r}."
    if file.ignored:
        takes += f" It needs no {listing(port.name for port in file.ignored)}."
    outputs = " and ".join(dict.fromkeys(_output(file, head.output) for head in file.heads))
    gives = f"Its action, from {outputs}, is {reading}, {reading.source}."
    if (
        reading.source == BY_TRACE
        and reading.parts == len(reading.choices) == 1
        and not file.heads[0].kind
    ):
        gives += " For Q-values, give --outputs q-values." * (reading.kind == "logits")
    if file.graph.noise or file.graph.draws:
        gives += " Its sampling is left out."
    if file.value:
        gives += f" Its value is {_output(file, file.value)}."
    if file.reads_frames:
        return [takes, gives]
    return [takes, gives, reading.verdict or "The trace has no actions to compare it with."]


def _output(file: ExportedFile, name: str) -> str:
    """An exporter gives an unnamed output the number of its node."""
    return f"output {file.graph.outputs.index(name) + 1}" if name.isdecimal() else repr(name)


def _in_graph(file: ExportedFile, settings: ImportSettings) -> Reading | None:
    """Where the graph itself chooses, or has a head for each part."""
    heads = file.heads
    if not (all(head.kind for head in heads) and (heads[0].choice or heads[1:])):
        return None
    amounts, choices = 0, []
    for head in heads:
        size = file.head_size(head.tensor)
        if head.kind == "amounts":
            amounts += size
        elif head.kind == SWITCHES:
            choices += [2] * size
        else:
            count = file.head_size(head.choice) if head.choice else 1
            choices += [size // count] * count
    kind = "q-values" if heads[-1].kind == "q-values" else "logits"
    reading = Reading(amounts, tuple(choices), kind=kind, source=BY_GRAPH)
    allowed = ("", "amounts") if amounts else ("", "logits", "q-values")
    if settings.outputs not in allowed or list(settings.action_parts) not in ([], choices):
        raise InvalidInputError(f"the file's action is {reading}: give no other outputs or parts")
    return reading if amounts else replace(reading, kind=settings.outputs or kind)


def _declared(settings: ImportSettings, size: int) -> Reading | None:
    if not (settings.outputs or settings.action_parts):
        return None
    reading = readings.as_declared(settings, settings.outputs or "logits", size)
    return replace(reading, source=BY_USER)


def _likely_kind(file: ExportedFile) -> str:
    """What a file suggests, which counts only where the trace's actions do not tell."""
    head = file.heads[0]
    if file.reads_frames:
        return "logits"  # the game's actions are one choice
    has_noise = file.graph.ancestors(head.tensor) & file.graph.noise
    is_rsl_rl = (file.observations[0].name, head.output) == ("obs", "actions")
    return "amounts" if has_noise or is_rsl_rl else ""


def _as_run(
    file: ExportedFile,
    reading: Reading,
    scores: Doubles,
    taken: Taken | None,
    settings: ImportSettings,
) -> Reading:
    """Checks the choices' kind by their numbers, and adds a bound that the trace never reached."""
    are_odds = all(map(readings.are_probabilities, reading.split(scores)[1]))
    if reading.kind == "probabilities" and not are_odds:
        raise InvalidInputError(
            f"expected probabilities, which add up to 1; found {scores[0, :8].round(3).tolist()}"
        )
    if are_odds and not (settings.outputs or reading.amounts or file.heads[0].kind):
        reading = replace(reading, kind="probabilities")
    if settings.HasField("clip") and not reading.amounts:
        raise InvalidInputError(f"only amounts can be clipped, and the action is {reading}")
    # Godot RL's runtime and RLlib's both clip to ±1, and their files have this idle input.
    is_clipped = any(port.name == "state_ins" for port in file.ignored)
    stays_within = taken is None or np.abs(taken.numbers[:, : reading.amounts]).max(initial=0) <= 1
    if reading.amounts and not reading.bounds and is_clipped and stays_within:
        return replace(reading, bounds=Bounds.within(1, reading.amounts))
    return reading


def _agreement(reading: Reading, taken: Taken) -> str:
    steps, parts = taken.numbers.shape
    if not reading.agreement:
        form = "named" if taken.is_text else f"of {parts} number{'s' * (parts > 1)}"
        return f"gives {reading}, but the trace's actions are {form}"
    what = "action" if reading.parts == 1 else "action, part by part,"
    share = np.floor(1000 * reading.agreement.closeness) / 10
    words = f"gives the trace's {what} on {share:g}% of {steps:,} steps"
    if reading.amounts and share < 100:
        words += f", and its amounts are off by {reading.error:.3g} on average"
    if reading.agreement.holds and share < 90:
        words += ", as a policy that samples may"
    return words


def _untold(file: ExportedFile, size: int, has_actions: bool) -> InvalidInputError:
    why = "the trace has no actions"
    if has_actions:
        why = "no one reading gives the trace's actions"
    return InvalidInputError(
        f"cannot tell what the {size} number(s) of {_output(file, file.heads[0].output)} "
        f"mean: {why}. Say which they are (in Python, `outputs=` and `action_parts=`):"
        f"{readings.options_for(size)}"
    )


def _disagrees(reading: Reading, taken: Taken) -> InvalidInputError:
    return InvalidInputError(
        f"the policy does not act as its trace does: it {_agreement(reading, taken)}. Check that "
        "the file takes the same features, in the same order and units, with any normaliser inside "
        "it. If the trace is another agent's, or its actions were masked or mostly random, add "
        "--other-agent (in Python, `other_agent=True`)"
    )
