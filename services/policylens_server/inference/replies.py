"""Turns a decision into the Explanation that a caller's options ask for."""

import numpy as np

from policylens.patches import Pixels
from policylens.v1.inference_pb2 import ExplainOptions, Explanation
from policylens_server.errors import InvalidInputError
from policylens_server.explain.actions import default_foil
from policylens_server.explain.features import feature_names, feature_values
from policylens_server.explain.objects import find_objects
from policylens_server.explain.reasons import give_reasons
from policylens_server.models.contract import Decision
from policylens_server.render.overlay import overlay_png
from policylens_server.runtime.engine import Engine

OPTIONAL = ("earlier_masks", "reasons", "features", "overlay")
FIELDS = frozenset(Explanation.DESCRIPTOR.fields_by_name)


class Replier:
    def __init__(self, engine: Engine, options: ExplainOptions) -> None:
        self.engine, self.model = engine, engine.model
        if unknown := set(options.read_mask.paths) - FIELDS:
            raise InvalidInputError(f"read_mask: Explanation has no field {min(unknown)!r}")
        self.fields = set(options.read_mask.paths) or set(FIELDS.difference(OPTIONAL))
        self.fields |= {field for field in OPTIONAL if getattr(options, field)}
        self.foil = options.foil if options.HasField("foil") else None
        if not 0 <= options.foil < len(self.model.actions):
            raise InvalidInputError(
                f"foil must be an action, from 0 to {len(self.model.actions) - 1}"
            )
        seed = options.seed if options.HasField("seed") else None
        self.rng = np.random.default_rng(seed) if options.sample else None

    def fill(self, reply: Explanation, decision: Decision, pixels: Pixels) -> None:
        noise = self.rng.gumbel(size=len(decision.logits)) if self.rng else 0
        reply.action = int((decision.logits + noise).argmax())
        if "overlay" in self.fields:  # drawn from the whole explanation, whatever is returned
            whole = Explanation(action=reply.action)
            self._fill(whole, decision, {"patches", "reasons"})
            reply.overlay = overlay_png(self.model, pixels, whole)
        self._fill(reply, decision, self.fields)
        if "action" not in self.fields:
            reply.ClearField("action")

    def _fill(self, reply: Explanation, decision: Decision, fields: set[str]) -> None:
        model = self.model
        if "action_name" in fields:
            reply.action_name = model.actions[reply.action]
        if "value" in fields:
            reply.value = float(decision.value)
        if "logits" in fields:
            reply.logits.extend(decision.logits.tolist())
        if "bias" in fields:
            reply.bias.extend(decision.bias.tolist())
        if "patches" in fields:
            seen, patches = decision.seen, reply.patches
            kept = seen.gates[-1].nonzero()[0]
            patches.places.extend(seen.places[-1][kept].tolist())
            patches.gates.extend(seen.gates[-1][kept].tolist())
            patches.attention.extend(seen.attention[kept].ravel().tolist())
            patches.votes.extend(seen.votes[kept].ravel().tolist())
        if "concept_votes" in fields:
            reply.concept_votes.extend(decision.concept_votes.ravel().tolist())
        if "source" in fields:
            reply.source.CopyFrom(self.engine.source)
        if "earlier_masks" in fields:
            for places, gates in zip(
                decision.seen.places[:-1], decision.seen.gates[:-1], strict=True
            ):
                reply.earlier_masks.add(places=places[gates > 0], gates=gates[gates > 0].tolist())
        if "reasons" in fields or "features" in fields:
            self._interpret(reply, decision, fields)

    def _interpret(self, reply: Explanation, decision: Decision, fields: set[str]) -> None:
        model, seen = self.model, find_objects(decision.seen)
        if "reasons" in fields:
            foil = self.foil
            if foil is None or foil == reply.action:
                foil = default_foil(model, decision, reply.action)
            reply.reasons.CopyFrom(give_reasons(model, decision, seen, reply.action, foil))
        if "features" in fields:
            middle = model.frame_width / 2, model.frame_height / 2
            values = feature_values(seen, model.concepts, model.anchor, middle)
            for name, value in zip(
                feature_names(model.concepts, model.anchor), values, strict=True
            ):
                reply.features.add(name=name, value=value)
