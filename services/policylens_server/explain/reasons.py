"""Why this action and not that one, by concept, by object and in a sentence."""

import numpy as np

from policylens.v1.inference_pb2 import Reasons, SeenObject
from policylens.v1.models_pb2 import Model
from policylens_common.display import SHARED_ATTENTION
from policylens_server.explain import words
from policylens_server.explain.causes import Causes, leading_causes, leading_objection
from policylens_server.explain.foils import match_up
from policylens_server.explain.objects import SceneObject
from policylens_server.explain.scene import Scene, kind_of
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Decision, Flags, Floats

# A margin up to HABIT times a concept's usual one, plus JITTER, tells nothing of the frame.
HABIT, JITTER = 1.25, 0.05


def give_reasons(
    model: Model,
    decision: Decision,
    scene: Scene,
    action: int,
    foil: int,
    allowed: Flags | bool = True,
) -> Reasons:
    contest = Contest(model, decision, scene, action, foil, allowed)
    opening, verdict = contest.matchup
    return Reasons(
        sentence=f"{opening}, {verdict or contest.why()}",
        action=action,
        foil=foil,
        bias_margin=contest.margins[-1],
        concept_margins=contest.margins[:-1].tolist(),
        objects=[
            SeenObject(
                concept=model.concepts[one.concept],
                **dict(zip(("x", "y"), one.centre.tolist(), strict=True)),
                **dict(zip(("vx", "vy"), one.motion.tolist(), strict=True)),
                places=one.places,
                margin=contest.margin(one),
            )
            for one in sorted(scene.objects, key=contest.margin, reverse=True)
        ],
    )


class Contest:
    """An action against its foil. A cause is a concept's number, or `default` for the bias."""

    def __init__(
        self,
        model: Model,
        decision: Decision,
        scene: Scene,
        action: int,
        foil: int,
        allowed: Flags | bool = True,
    ) -> None:
        self.model, self.scene, self.action, self.foil = model, scene, action, foil
        self.patches = decision.patches
        terms = np.vstack([decision.concept_votes, decision.bias])
        self.margins = terms[:, action] - terms[:, foil]
        self.matchup = match_up(
            model, ActionSpace(model), decision.logits, action, foil, self.margins, allowed
        )
        self.support = float(self.margins.clip(min=0).sum())
        self.default = len(model.concepts)
        self.anchor = list(model.concepts).index(model.anchor) if model.anchor else None
        self.fixtures = [c for c in range(self.default) if kind_of(model, c) == "fixture"]

    def margin(self, one: SceneObject) -> float:
        return float(one.votes[self.action] - one.votes[self.foil])

    def causes(self) -> Causes:
        return leading_causes(self._pooled(self.margins), self.support)

    def blames(self, cause: int) -> bool:
        """Whether the sentence puts that cause's vote down to what this frame shows."""
        return not self.matchup.verdict and self._is_unusual(cause, 1)

    def _is_unusual(self, cause: int, sign: int) -> bool:
        """Whether its margin goes further than it usually does: for the action (1), or against."""
        if cause == self.default or not self.model.usual_votes:
            return cause != self.default
        votes = np.reshape(self.model.usual_votes, (self.default, -1))
        usual = sign * self._pooled(np.append(votes[:, self.action] - votes[:, self.foil], 0))
        return bool(sign * self._pooled(self.margins)[cause] > HABIT * usual[cause] + JITTER)

    def _pooled(self, margins: Floats) -> Floats:
        """A fixture is never a cause. Its vote can tell only where the anchor is, if that moves."""
        pooled = margins.copy()
        pooled[self.fixtures] = 0
        moves = self.scene.anchor and self.anchor not in self.fixtures
        pooled[self.anchor if moves else self.default] += margins[self.fixtures].sum()
        return pooled

    def why(self) -> str:
        if self.model.architecture == "cnn":
            return "for reasons that a black box does not give"
        return self._support() + self._objection()

    def _objection(self) -> str:
        cause = leading_objection(self._pooled(self.margins), self.support)
        if cause is None or not (self.scene.of(cause) and self._is_unusual(cause, -1)):
            return ""
        name = self.model.concepts[cause]
        return f", despite where the {name} is" if cause == self.anchor else f", despite the {name}"

    def _support(self) -> str:
        leaders, majority = self.causes()
        if not leaders:
            return "in a tie"
        if leaders == [self.default]:
            unmoved = "that changes" if self.fixtures else "in view"
            return f"mostly by default, not for anything {unmoved}" if majority else "by default"
        told = ", and ".join(map(self._tell, leaders))
        if leaders == [self.anchor] and self.scene.anchor:
            told += self._lull()
        if not majority:
            return f"partly {told}"
        return told if len(leaders) > 1 else f"mostly {told}"

    def _tell(self, cause: int) -> str:
        if cause == self.default:
            return "by default"
        if self.blames(cause):
            return f"because of {self._describe(cause)}"
        habit = f"out of habit (the {self.model.concepts[cause]}'s usual vote)"
        anchor = self.scene.anchor
        if anchor and cause == self.anchor:
            return f"{habit} while it is {words.place(self.model, anchor.x, anchor.y)}"
        return habit

    def _describe(self, concept: int) -> str:
        name, kind = self.model.concepts[concept], kind_of(self.model, concept)
        own = self.scene.of(concept)
        if not own and self.model.architecture == "sparse":  # α gives every concept some share
            return f"a faint likeness of the {name} in something else"
        if not own and (neighbour := self._sharing(concept)):
            return f"the {name}, right beside the {neighbour}"
        if not own:  # an imported policy may remember it
            return f"the {name}, seen earlier"
        if kind == "gauge":
            return f"the {name} gauge, {words.fullness(self.scene.levels[concept])}"
        if kind == "signal":
            return f"the {name} showing"
        if concept == self.anchor:
            return self._describe_anchor()
        chief = max(own, key=self.margin)
        alone = len(own) == 1 or self.margin(chief) >= min(self.margins[concept], self.support / 2)
        return f"the {name}{',' if alone else ' group, led by one'} {self._locate(chief)}"

    def _sharing(self, concept: int) -> str:
        """The concept that was seen in a patch which this one shares, if there is any."""
        if self.patches is None:
            return ""
        attention = self.patches.attention[self.patches.gates[-1] > 0]
        shared = attention[attention[:, concept] >= SHARED_ATTENTION]
        return self.model.concepts[shared[0].argmax()] if len(shared) else ""

    def _locate(self, one: SceneObject) -> str:
        bearing = self.scene.bearing(one)
        if not self.scene.anchor:
            return f"{words.place(self.model, *one.centre)} and {words.heading(bearing)}"
        side = f"{words.side(self.model, bearing)} the {self.model.anchor}"
        return " and ".join([side, *words.trend(bearing)])

    def _describe_anchor(self) -> str:
        anchor, names = self.scene.anchor, self.model.concepts
        assert anchor and self.anchor is not None
        landmarks = [names[c] for c in self.fixtures if self.margins[c] > 0 and self.scene.of(c)]
        beside = f" relative to the {landmarks[0]}" if landmarks else ""
        place = words.place(self.model, anchor.x, anchor.y)
        return f"where the {self.model.anchor} is{beside}, {place} and {words.heading(anchor)}"

    def _lull(self) -> str:
        """The anchor mostly decides while the first thing that it must mind leaves it in peace."""
        for concept, name in enumerate(self.model.concepts):
            if concept != self.anchor and kind_of(self.model, concept) == "object":
                trends = [words.trend(self.scene.bearing(one)) for one in self.scene.of(concept)]
                if ["approaching"] in trends or (not trends and self._sharing(concept)):
                    break
                return f", with no {name} {'approaching' if trends else 'in view'}"
        return ""
