"""Sentences, features and the games' predicates are true of the frames, and agree in each word."""

import re
from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
from footage import BUNDLE, footage
from pytest import approx

from policylens_server.analysis.expressions import parse
from policylens_server.analysis.spec import read_spec
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import built_in, parse_config
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.explain.features import feature_names, feature_stem, feature_values
from policylens_server.explain.foils import choose_foil
from policylens_server.explain.objects import SceneObject
from policylens_server.explain.reasons import give_reasons
from policylens_server.explain.scene import Anchor, Scene, read_scene
from policylens_server.explain.words import heading
from policylens_server.models.contract import Decision
from policylens_server.policies.audit.typical import transplant
from policylens_server.policies.games import Games
from policylens_server.policies.kinds import open_sct
from policylens_server.policies.play import play_game
from policylens_server.policies.sessions import Runtime
from policylens_server.sct.networks.architectures import load_agent
from policylens_server.traces.trace import Feature

WORDS = ("above", "below", "level", "in line", "to the left", "to the right", "approaching")
OWN_WORDS = ("high up", "low down", "on the left", "on the right", "standing still")
# A sentence leaves these out when it names the other axis: plain "above" is also in line.
RULED_OUT = {"level": "above|below", "in line": "left|right"}


@cache
def policy_of(key):
    return open_sct(BUNDLE.get(key), BUNDLE.read(key, "model.onnx"), Runtime())


def scene_on(key, frame):
    policy = policy_of(key)
    return read_scene(policy.model, Games(policy).show(frame[None]).step().decision().seen)


def predicates_of(key):
    features = [Feature(name) for name in feature_names(BUNDLE.get(key))]
    groups = built_in(key.partition("@")[0]).predicates.groups
    return [(p.text, p.when, parse(p.when, features)) for g in groups for p in g.predicates]


def sentence(key, margins, things, bias=0.0, usual=None):
    """For action 2 over 0. `things` are (concept, x, y, vx, vy, margin), the anchor first."""
    model = BUNDLE.get(key)
    unit = np.eye(len(model.actions))[2]

    def votes(by_name):
        return np.outer([by_name.get(name, 0) for name in model.concepts], unit)

    model.usual_votes[:] = votes(usual or {}).ravel()
    seen = [
        SceneObject(
            list(model.concepts).index(name), np.array([x, y]), np.array([vx, vy]), [], m * unit
        )
        for name, x, y, vx, vy, m in things
    ]
    scene = Scene(seen, Anchor(*things[0][1:5]), seen[0].centre, {5: 0.1})
    decision = Decision(votes(margins).sum(0) + bias * unit, bias * unit, votes(margins), 0)
    return give_reasons(model, decision, scene, 2, 0).sentence.partition(", ")[2]


PADDLE, BALL = ("Player", 142, 170, 0, 0, 0), ("Ball", 100, 140, 4, 3, 1)
OPPONENT, CANNON = ("Opponent", 18, 171, 0, 0, 1), ("Player", 40, 190, 0, 0, 0)


@pytest.mark.parametrize(
    ("key", "margins", "things", "more", "expected"),
    [
        (
            "pong@2",
            {"Player": 3},
            [PADDLE],
            {},
            "mostly because of where the Player is, low down and standing still, "
            "with no Ball in view",
        ),
        (
            "pong@2",
            {"Player": 3},
            [PADDLE, ("Ball", 100, 140, -4, 0, 0)],
            {"usual": {"Player": 2.5}},
            "mostly out of habit (the Player's usual vote) while it is low down, "
            "with no Ball approaching",
        ),
        (
            "pong@2",
            {"Ball": 0.06},
            [PADDLE, BALL],
            {"usual": {"Ball": 0.02}},
            "mostly out of habit (the Ball's usual vote)",
        ),
        (
            "pong@2",
            {"Ball": 1},
            [PADDLE, OPPONENT],
            {},
            "mostly because of a faint likeness of the Ball in something else",
        ),
        (
            "pong@2",
            {"Ball": 4, "Opponent": 3},
            [PADDLE, BALL, OPPONENT],
            {"bias": 2},
            "because of the Ball, above the Player and approaching, "
            "and because of the Opponent, level with the Player",
        ),
        (
            "pong@2",
            {"Ball": 4, "Opponent": -3},
            [PADDLE, BALL, OPPONENT],
            {},
            "mostly because of the Ball, above the Player and approaching, despite the Opponent",
        ),
        (
            "pong@2",
            {"Ball": 4, "Opponent": -3},
            [PADDLE, BALL, OPPONENT],
            {"usual": {"Opponent": -3}},
            "mostly because of the Ball, above the Player and approaching",
        ),
        (
            "seaquest@2",
            {"Oxygen": 3},
            [PADDLE, ("Oxygen", 55, 172, 0, 0, 3)],
            {},
            "mostly because of the Oxygen gauge, nearly empty",
        ),
        (
            "battle-zone@2",
            {"Cross Hair": 5, "Radar": 1, "Blip": 2},
            [("Radar", 85, 20, 0, 0, 1), ("Cross Hair", 80, 82, 0, 0, 5)],
            {},
            "mostly by default, not for anything that changes",
        ),
        (
            "space-invaders@2",
            {"Shield": 3},
            [CANNON, ("Shield", 45, 165, 0, 0, 3)],
            {},
            "mostly because of where the Player is relative to the Shield, "
            "on the left and standing still, with no Laser in view",
        ),
        (
            "space-invaders@2",
            {"Alien": 3},
            [CANNON, *[("Alien", x, 90, 0, 0, m) for x, m in ((20, 1.2), (60, 1), (80, 0.8))]],
            {},
            "mostly because of the Alien group, led by one left of the Player",
        ),
    ],
)
def test_each_kind_of_cause_is_told_in_its_own_way(key, margins, things, more, expected):
    assert sentence(key, margins, things, **more) == expected


@pytest.mark.parametrize(
    ("vx", "vy", "expected"),
    [(-8.7, 0.9, "moving left"), (1, -4, "moving up"), (4, 2, "moving down and right")],
)
def test_a_slight_slant_is_not_a_direction(vx, vy, expected):
    assert heading(Anchor(0, 0, vx, vy)) == expected


def test_the_origin_is_the_one_that_the_policy_measures_from():
    key, frame = "battle-zone@2", footage("battle-zone")[0]
    config = parse_config(BUNDLE.read(key, "config.yaml").decode())
    weights = BUNDLE.read(key, "weights.safetensors")
    agent, scene = (
        load_agent(config, EnvironmentSpec.of(BUNDLE.get(key)), weights),
        scene_on(key, frame),
    )
    with torch.no_grad():
        tokens = agent.encoder(*agent.cut(torch.as_tensor(np.stack([frame] * 3)[None])))
        anchor = agent.keep(tokens[None, : agent.grid.size], agent.slots).anchor[0]
    assert len(scene.of(0)) == 4  # the radar's corners
    assert scene.origin == approx(anchor.numpy() + np.array([80, 105]), abs=1e-3)


@pytest.mark.parametrize("game", ["seaquest", "assault"])
def test_a_gauges_level_is_what_the_frame_shows(game):
    concepts, levels = built_in(game).concepts, []
    for frame in footage(game)[::10]:
        for concept, level in scene_on(f"{game}@2", frame).levels.items():
            area = (label_pixels(frame[None], concepts) == 1 + concept).sum()
            assert level == approx(area / concepts[concept].full_area, abs=0.06)
            levels.append(level)
    assert len(set(levels)) > 2


@pytest.mark.parametrize("key", BUNDLE.ids())
def test_what_is_not_seen_satisfies_no_predicate_about_its_place(key):
    model, names = BUNDLE.get(key), np.array(feature_names(BUNDLE.get(key)))
    assert read_spec(model.predicates.encode()) == built_in(key.partition("@")[0]).predicates
    rng, anchor = np.random.default_rng(0), feature_stem(model.anchor)
    for stem in map(feature_stem, model.concepts):
        # Every offset is measured from the anchor, so those go with it.
        placed = rf"{stem}_(d?[xy]|v[xy]|approach)" + (stem == anchor) * r"|\w+_(d[xy]|approach)"
        states = rng.uniform(-1, 1, (200, len(names))) * rng.choice([1, 10, 100], (200, 1))
        states[:, np.char.endswith(names, "_count")] = 1
        states[:, [bool(re.fullmatch(f"{placed}|{stem}_count", name)) for name in names]] = 0
        for text, when, holds in predicates_of(key):
            if re.search(rf"\b({placed})\b", when) and f"{stem}_count == 0" not in when:
                assert not holds(states).any(), text


@pytest.mark.parametrize(
    "key", [pytest.param(k, marks=() if k == "pong@2" else pytest.mark.ci) for k in BUNDLE.ids()]
)
def test_over_a_game_sentences_and_predicates_agree_and_mostly_is_true(key):
    model, predicates, compared = BUNDLE.get(key), predicates_of(key), 0
    for step in islice(play_game(policy_of(key), seed=0), 5000):
        action, scene = int(step.decision.logits.argmax()), read_scene(model, step.decision.seen)
        foil = choose_foil(model, policy_of(key).actions, step.decision.logits, action)
        reasons = give_reasons(model, step.decision, scene, action, foil)
        said, state = reasons.sentence, np.array([feature_values(model, scene)])
        support = np.maximum([*reasons.concept_margins, reasons.bias_margin], 0)
        for concept, name in enumerate(model.concepts):
            if f"mostly because of the {name}" in said:
                assert support[concept] > support.sum() / 2
            own = name == model.anchor
            told = re.search(
                rf"where the {name} is[^,]*, ([^,]*)" if own else rf"of the {name}, ([^,]*)", said
            )
            assert not told or name not in model.concept_kinds
            if not (told and scene.anchor and len(scene.of(concept)) == 1):
                continue
            phrase = re.sub(r"(left|right) of", r"to the \1", told[1])
            for text, when, holds in predicates:
                word = next((w for w in (OWN_WORDS if own else WORDS) if w in text), None)
                if word and f"{feature_stem(name)}_" in when:
                    meant = (
                        not re.search(RULED_OUT[word], phrase)
                        if word in RULED_OUT
                        else word in phrase
                    )
                    assert holds(state)[0] == (meant != (f"not {word}" in text)), said
                    compared += 1
        if lull := re.search(r"with no (.*) (approaching|in view)", said):
            approach = state[0, feature_names(model).index(f"{feature_stem(lull[1])}_approach")]
            assert approach <= 0.5
    assert compared > 50


def test_a_transplant_moves_one_concept_and_leaves_the_others():
    def frame(*concepts):  # -1 is a masked patch
        return np.array([[[-1 if c < 0 else 1, 0, 0, 0, c == 0, c == 1] for c in concepts]], float)

    moved = transplant(frame(0, 1, -1, -1), frame(1, -1, 1, 0), concept=1)[0]
    assert np.where(moved[:, 0] > 0, moved[:, 4:].argmax(1), -1).tolist() == [0, -1, 1, -1]
