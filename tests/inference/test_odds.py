"""Sentences, bars and reports name and merge actions alike."""

import numpy as np
import pytest
from footage import BUNDLE, footage, png, rally
from pytest import approx

from policylens.v1.inference_pb2 import Explanation, Reasons
from policylens_common.display import action_names, decision_data, merged_chances
from policylens_server.explain.foils import choose_foil, match_up
from policylens_server.models.actions import ActionSpace

PONG = BUNDLE.get("pong@2")  # its actions are STAY, STAY, UP, DOWN, UP and DOWN
ACTIONS = ActionSpace(PONG)


def said(percents, action, margin=1.0):
    logits = np.log(percents, dtype=np.float32)
    foil = choose_foil(PONG, ACTIONS, logits, action)
    matchup = match_up(PONG, ACTIONS, logits, action, foil, np.array([margin]))
    return ", ".join(filter(None, matchup))


@pytest.mark.parametrize(
    ("percents", "action", "margin", "expected"),
    [
        ([19, 20, 13, 25, 13, 10], 0, 1, "STAY rather than DOWN, in a near tie"),
        ([20, 19, 13, 18, 13, 17], 0, 1, "STAY rather than DOWN (a near tie)"),
        ([20, 19, 13, 18, 13, 17], 0, 0.04, "STAY rather than DOWN, in a near tie"),
        ([40, 20, 5, 20, 5, 10], 0, 1, "STAY rather than DOWN"),
        (
            [40, 20, 5, 20, 5, 10],
            3,
            1,
            "DOWN rather than STAY, by chance: it was drawn, though less likely",
        ),
        # DOWN has the likelier single action, but UP is the likelier name.
        ([50, 5, 12, 15, 12, 6], 0, 1, "STAY rather than UP"),
        (
            [10, 55, 5, 20, 5, 5],
            0,
            1,
            "STAY rather than DOWN, since the 2 actions that mean STAY "
            "are likelier together (65% to 25%)",
        ),
        (
            [25, 25, 5, 30, 10, 5],
            3,
            1,
            "DOWN rather than STAY, as the likeliest single action, "
            "though the 2 actions that mean STAY are likelier together (50% to 35%)",
        ),
    ],
)
def test_a_sentence_judges_by_the_chances_that_the_bars_show(percents, action, margin, expected):
    assert said(percents, action, margin) == expected


def test_no_sentence_contradicts_its_bars():
    rng, names = np.random.default_rng(0), action_names(PONG)
    for each in rng.dirichlet([3] * 6, 300):
        sentence, bars = said(each, rng.choice(6, p=each)), merged_chances(names, each)
        chosen, _, _, other = sentence.replace(",", "").split()[:4]
        odds = bars[chosen] / bars[other]
        assert ("near tie" in sentence) == (1 / 1.2 < odds < 1.2)
        assert ("though" in sentence) == (odds < 1 / 1.2)


def test_small_votes_are_shown_to_two_digits():
    reasons = Reasons(foil=3, concept_margins=[0.0123, -0.004, 0], bias_margin=0.02)
    shown = decision_data(PONG, Explanation(reasons=reasons))
    assert (shown["margins"], shown["decimals"]) == ([0.012, -0.004, 0, 0.02], 3)


def test_a_cause_is_named_only_where_a_vote_shows(client):
    explanations = client.explain_episode("pong", footage(), reasons=True, sample=True, seed=0)
    assert any("near tie" in e.sentence for e in explanations)
    for e in explanations:
        if "because" in e.sentence:
            assert max(e.reasons.concept_margins) >= 0.01


def test_reliance_and_the_command_use_the_names_of_sentences(client, command, tmp_path):
    report = client.reliance("pong", decisions=40, episodes=0)
    assert report.plotted_actions == ["STAY", "UP", "DOWN"]
    assert np.reshape(report.concepts[0].votes, (-1, 3)).sum(1) == approx(0, abs=1e-5)
    for name, frame in zip("ab", rally(), strict=True):
        (tmp_path / f"{name}.png").write_bytes(png(frame))
    e = client.explain("pong", rally(), first=True, reasons=True)
    name = e.sentence.split()[0]
    chance = e.probabilities[np.array(action_names(PONG)) == name].sum()
    assert f"({name}), probability {chance:.2f}" in command(
        "explain", "pong", "a.png", "b.png", "--first"
    )
