"""Turns a decision into the Explanation that a caller's options ask for."""

from functools import cached_property

import numpy as np

from policylens.v1.inference_pb2 import ExplainOptions, Explanation
from policylens_common.constants import OPTIONAL
from policylens_common.patches import Indices
from policylens_server.errors import InvalidInputError
from policylens_server.explain import actions
from policylens_server.explain.features import feature_names, feature_values
from policylens_server.explain.reasons import give_reasons
from policylens_server.explain.scene import read_scene
from policylens_server.explain.state_reasons import FeatureWording
from policylens_server.explain.unfamiliar import FrameCheck
from policylens_server.models.contract import Decision, Floats, reads_frames
from policylens_server.policies.screens import Screen
from policylens_server.policies.sct.policy import Engine, Memory
from policylens_server.policies.states import Observation, State
from policylens_server.policies.vector import FeatureEngine
from policylens_server.render.overlay import overlay_png

FIELDS = frozenset(Explanation.DESCRIPTOR.fields_by_name)


class Replier:
    def __init__(self, engine: Engine, options: ExplainOptions) -> None:
        self.engine, self.model = engine, engine.model
        self.outputs = engine.model.imported.outputs  # empty for an SCT
        if unknown := set(options.read_mask.paths) - FIELDS:
            raise InvalidInputError(f"read_mask: Explanation has no field {min(unknown)!r}")
        self.fields = set(options.read_mask.paths) or set(FIELDS.difference(OPTIONAL))
        self.fields |= {field for field in OPTIONAL if getattr(options, field)}
        self.checks_frames = "warnings" in self.fields
        self.foil = options.foil if options.HasField("foil") else None
        if not 0 <= options.foil < len(self.model.actions):
            raise InvalidInputError(
                f"foil must be an action, from 0 to {len(self.model.actions) - 1}"
            )
        seed = options.seed if options.HasField("seed") else None
        self.rng = np.random.default_rng(seed) if options.sample else None
        self._check_suits_the_model()
        # These draw a picture or run the policy again, which is too slow for the event loop.
        slow = {"overlay", "smallest_change", *["reasons"] * bool(self.outputs)}
        self.is_slow = not slow.isdisjoint(self.fields)

    def fill(
        self, reply: Explanation, observation: Observation, memory: Memory, decision: Decision
    ) -> None:
        """Every decision of every call passes through here."""
        if self.checks_frames and isinstance(observation, Screen):
            strange = self.frame_check.warnings(observation.frame, decision.seen)
            if strange:
                decision = decision._replace(warnings=(*strange, *decision.warnings))
        chosen = self._choose(decision, observation)
        reply.action = chosen[0]
        if self.is_slow and decision.patches:
            decision = self.engine.by_object(memory, decision)
        if self.outputs:
            self._fill_imported(reply, observation, decision, chosen)
        if isinstance(observation, State):
            self._fill_features(reply, observation, memory, decision, chosen)
        else:
            if "overlay" in self.fields:  # drawn from the whole explanation, whatever is returned
                whole = Explanation(action=reply.action)
                self._fill_patches(whole, observation, decision, {"patches", "reasons"})
                reply.overlay = overlay_png(self.model, observation.frame, whole)
            self._fill_patches(reply, observation, decision, self.fields)
        self._fill_terms(reply, decision, chosen)
        if "action" not in self.fields:
            reply.ClearField("action")

    def _check_suits_the_model(self) -> None:
        name = self.model.name
        if self.rng and self.outputs in ("q-values", "amounts"):
            raise InvalidInputError(f"{name} gives {self.outputs}, so it has no odds to sample by")
        if "overlay" in self.fields and not reads_frames(self.model):
            raise InvalidInputError(f"{name} reads feature vectors, so it has no frame to overlay")
        if "smallest_change" in self.fields and (
            reads_frames(self.model) or self.outputs == "amounts"
        ):
            raise InvalidInputError("smallest_change needs feature vectors and discrete actions")

    def choose_plainly(self, logits: Floats) -> Indices:
        """From an SCT's logits [..., actions]. Its action has one part, and no mask."""
        noisy = logits + self.rng.gumbel(size=logits.shape) if self.rng else logits
        best: Indices = noisy.argmax(-1)
        return best

    def _choose(self, decision: Decision, observation: Observation) -> list[int]:
        """An output for each part of the action."""
        if not self.outputs:
            return [int(self.choose_plainly(decision.logits))]
        arguments = self.model, decision.logits, observation.allowed
        chosen = actions.draw(*arguments, self.rng) if self.rng else actions.choose(*arguments)
        return list(map(int, chosen))

    def _fill_terms(self, reply: Explanation, decision: Decision, chosen: list[int]) -> None:
        model, fields = self.model, self.fields
        if "action_name" in fields:
            reply.action_name = ", ".join(model.actions[action] for action in chosen)
        if "value" in fields:
            reply.value = float(decision.value)
        if "logits" in fields:
            reply.logits.extend(decision.logits.tolist())
        if "bias" in fields:
            reply.bias.extend(decision.bias.tolist())
        if "concept_votes" in fields:
            reply.concept_votes.extend(decision.concept_votes.ravel().tolist())
        if "source" in fields:
            reply.source.CopyFrom(self.engine.source)
        if "warnings" in fields:
            reply.warnings.extend(decision.warnings)

    def _fill_imported(
        self, reply: Explanation, observation: Observation, decision: Decision, chosen: list[int]
    ) -> None:
        model, fields, reply.outputs = self.model, self.fields, self.outputs
        if "action" in fields and self.outputs == "amounts":
            reply.action_parts.extend(decision.logits.tolist())
        elif "action" in fields and model.imported.action_parts:
            reply.action_parts.extend(map(range.index, actions.parts_of(model), chosen))
        if "logits" in fields and self.outputs != "amounts":
            odds = actions.probabilities(model, decision.logits, observation.allowed)
            reply.probabilities.extend(odds.tolist())
        if "concept_votes" in fields and decision.standard_errors is not None:
            reply.standard_errors.extend(decision.standard_errors.ravel().tolist())

    def _fill_features(
        self,
        reply: Explanation,
        state: State,
        memory: Memory,
        decision: Decision,
        chosen: list[int],
    ) -> None:
        assert isinstance(self.engine, FeatureEngine)
        if "reasons" in self.fields:
            reasons = self._wording.reasons(
                state.values, decision, chosen, self.foil, state.allowed
            )
            reply.reasons.CopyFrom(reasons)
        if "features" in self.fields:
            for feature, value in zip(self.engine.features, state.values.tolist(), strict=True):
                reply.features.add(name=feature.name, value=value)
        if "smallest_change" in self.fields and (flip := self.engine.smallest_flip(memory)):
            reply.smallest_change.CopyFrom(self._wording.change(state.values, flip))

    @cached_property
    def _wording(self) -> FeatureWording:
        return FeatureWording(self.model)

    @cached_property
    def frame_check(self) -> FrameCheck:
        imported = self.model.imported
        return FrameCheck(imported.concept_model if self.outputs else self.model)

    def _fill_patches(
        self, reply: Explanation, observation: Screen, decision: Decision, fields: set[str]
    ) -> None:
        model, seen = self.model, decision.seen
        if "patches" in fields:
            kept, patches = seen.gates[-1].nonzero()[0], reply.patches
            patches.places.extend(seen.places[-1][kept].tolist())
            patches.gates.extend(seen.gates[-1][kept].tolist())
            patches.attention.extend(seen.attention[kept].ravel().tolist())
            patches.votes.extend(seen.votes[kept].ravel().tolist())
        if "earlier_masks" in fields:
            for places, gates in zip(seen.places[:-1], seen.gates[:-1], strict=True):
                reply.earlier_masks.add(places=places[gates > 0], gates=gates[gates > 0].tolist())
        if fields.isdisjoint(("reasons", "features")):
            return
        scene = read_scene(model, seen)
        if "reasons" in fields:
            foil = self.foil
            if foil is None or foil == reply.action:
                foil = actions.default_foil(model, decision, reply.action, observation.allowed)
            reply.reasons.CopyFrom(give_reasons(model, decision, scene, reply.action, foil))
        if "features" in fields:
            for name, value in zip(feature_names(model), feature_values(model, scene), strict=True):
                reply.features.add(name=name, value=value)
