"""Writes answers into messages: an Explanation for one game, or Explanations for many."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Explanation, Explanations, KeptPatches
from policylens_common.constants import OPTIONAL
from policylens_server.inference.answers import TERMS, Answers, Question
from policylens_server.models.contract import Patches
from policylens_server.policies.arrays import take
from policylens_server.policies.games import Games
from policylens_server.render.heat_map import heat_map_png
from policylens_server.render.overlay import overlay_png
from policylens_server.statuses import status_of

# These draw a picture or run the policy again, which is too slow for the event loop.
SLOW = ("overlay", "smallest_change")


def write_one(question: Question, games: Games, reply: Explanation) -> Answers:
    """For a lone game. It raises that game's refusal."""
    games.raise_refusal()
    answers, fields = question.answer(games), question.fields
    if "action" in fields:
        reply.action = answers.chosen[0, 0]
    if "value" in fields:
        reply.value = answers.decisions.value[0]
    if "source" in fields:
        reply.source.CopyFrom(games.policy.source)
    if "patches" in fields and answers.decisions.patches:
        fill_patches(reply.patches, answers.decisions.patches)
    for term in fields.intersection(TERMS[1:]):
        getattr(reply, term).extend(answers.columns[term].ravel().tolist())
    _write_rest(question, answers, 0, reply)
    return answers


def write_many(question: Question, games: Games, reply: Explanations) -> None:
    model, fields = games.policy.model, question.fields
    reply.source.CopyFrom(games.policy.source)
    for game, error in games.refusals.items():
        reply.errors[game].CopyFrom(status_of(error))
    answers = question.answer(games) if len(games.refusals) < games.count else None

    def packed(rows: Any, width: int, refused: float, kind: str) -> bytes:
        if not games.refusals:
            return np.asarray(rows, kind).tobytes()
        every = np.full((games.count, width), refused, kind)
        if answers:
            every[answers.answered] = np.reshape(rows, (-1, width))
        return every.tobytes()

    reply.actions = packed(answers and answers.chosen[:, 0], 1, -1, "<i4")
    actions = len(model.actions)
    widths = dict(zip(TERMS, (1, actions, actions, len(model.concepts) * actions), strict=True))
    for term in fields.intersection(TERMS):
        rows = packed(answers and answers.columns[term], widths[term], np.nan, "<f4")
        setattr(reply, "values" if term == "value" else term, rows)
    if "patches" in fields:
        reply.patch_counts = bytes(4 * games.count)
    if not answers:
        return
    if "patches" in fields and (seen := answers.decisions.patches):
        reply.patch_counts = packed((seen.gates[:, -1] != 0).sum(1), 1, 0, "<i4")
        for name, kept in _kept(seen).items():
            setattr(reply, name, kept.astype("<i4" if name == "places" else "<f4").tobytes())
    each_has_more = games.policy.actions.outputs or fields.intersection(OPTIONAL)
    warned = answers.warnings if "warnings" in fields else {}
    for row, game in enumerate(answers.answered if each_has_more or warned else ()):
        if each_has_more or game in warned:
            _write_rest(question, answers, row, reply.rest[game])


def fill_patches(message: KeptPatches, seen: Patches) -> None:
    """From one decision's patches, with or without the games' axis."""
    for name, kept in _kept(seen).items():
        getattr(message, name).extend(kept.ravel().tolist())


def _kept(seen: Patches) -> dict[str, NDArray[Any]]:
    """The fields of KeptPatches, for each game in turn."""
    gates = seen.gates[..., -1, :].ravel()
    (slots,) = gates.nonzero()
    arrays = {"places": seen.places[..., -1, :], "attention": seen.attention, "votes": seen.votes}
    kept = {name: array.reshape(len(gates), -1).take(slots, 0) for name, array in arrays.items()}
    return kept | {"gates": gates[slots]}


def _write_rest(question: Question, answers: Answers, row: int, reply: Explanation) -> None:
    """The fields for which Explanations has no column."""
    policy, fields, game = question.policy, question.fields, answers.answered[row]
    reply.outputs = policy.actions.outputs
    if "action_name" in fields:
        names = policy.actions.names
        reply.action_name = ", ".join([names[one] for one in answers.chosen[row].tolist()])
    if "warnings" in fields and game in answers.warnings:
        reply.warnings.extend(answers.warnings[game])
    for name, column in answers.columns.items():
        if name not in TERMS:
            getattr(reply, name).extend(column[row].ravel().tolist())
    if not fields.isdisjoint(OPTIONAL):
        _write_optional(question, answers, row, reply)


def _write_optional(question: Question, answers: Answers, row: int, reply: Explanation) -> None:
    policy, fields, moment = question.policy, question.fields, answers.moment(row)
    observation, decision, chosen, allowed = moment
    if "earlier_masks" in fields and (seen := decision.patches):
        for places, gates in zip(seen.places[:-1], seen.gates[:-1], strict=True):
            reply.earlier_masks.add(places=places[gates > 0], gates=gates[gates > 0].tolist())
    if "features" in fields:
        values = policy.wording.measure(observation, decision)
        for measure, value in zip(policy.wording.measures, values, strict=True):
            reply.features.add(name=measure.name, value=value)
    if "reasons" in fields:
        reply.reasons.CopyFrom(policy.wording.reasons(moment, question.foil))
    if "overlay" in fields and not decision.patches:
        reasons = policy.wording.reasons(moment, question.foil)
        reply.overlay = heat_map_png(policy.model, observation, reasons)
    elif "overlay" in fields:  # drawn from the whole explanation, whatever is returned
        whole = Explanation(action=chosen[0], reasons=policy.wording.reasons(moment, question.foil))
        fill_patches(whole.patches, decision.seen)
        reply.overlay = overlay_png(policy.model, observation, whole)
    if "smallest_change" in fields:
        memory = take(answers.games.memory, answers.answered[row])
        if change := policy.smallest_change(observation, memory, allowed):
            reply.smallest_change.CopyFrom(change)
