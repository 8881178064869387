from importlib.resources import files
from itertools import groupby

import ale_py
import gymnasium
import numpy as np
import pytest
import yaml

from policylens_common.patches import Grid
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import Concept, GameConfig, Rule

gymnasium.register_envs(ale_py)

BLACK, RED, BLUE = (0, 0, 0), (200, 0, 0), (0, 0, 200)
INKS = {".": BLACK, "r": RED, "b": BLUE}


def labelled(picture, *rules):
    """Labels a picture drawn in letters, with a concept for each rule."""
    frame = np.array([[INKS[letter] for letter in line] for line in picture.split()], np.uint8)
    concepts = [Concept(name=str(number), rules=[rule]) for number, rule in enumerate(rules)]
    return " ".join("".join(map(str, line)) for line in label_pixels(frame[None], concepts)[0])


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, "11111 11111 11111"),
        ({"colours": [RED]}, "11001 00100 10000"),
        ({"colours": []}, "00000 00000 00000"),
        ({"except_colours": [BLACK, RED]}, "00000 00000 00011"),
        ({"rows": (1, 2), "columns": (3, 3)}, "00000 00010 00010"),
        ({"colours": [RED], "on_lines_with": [BLUE]}, "00000 00000 10000"),
        ({"colours": [RED], "on_lines_with": [BLUE], "columns": (0, 2)}, "00000 00000 00000"),
        ({"colours": [RED], "width": (2, 5)}, "11000 00000 00000"),
        ({"colours": [RED], "alone": True}, "00001 00000 10000"),
        ({"colours": [RED], "alone": False}, "11000 00100 00000"),
        ({"colours": [RED], "alone": False, "width": (1, 1)}, "00000 00100 00000"),
    ],
)
def test_a_rule_marks_what_meets_all_its_conditions(conditions, expected):
    assert labelled("rr..r ..r.. r..bb", Rule(**conditions)) == expected


def test_the_earlier_concept_wins_a_pixel():
    assert labelled("rb.", Rule(colours=[RED]), Rule(colours=[RED, BLUE])) == "120"


@pytest.mark.parametrize("alone", [True, False])
def test_runs_agree_with_a_walk_along_each_line(alone):
    red = np.random.default_rng(0).random((20, 6, 9)) < 0.3
    expected = np.zeros_like(red)
    for frame, line in np.ndindex(red.shape[:2]):
        for marked, columns in groupby(range(9), red[frame, line].__getitem__):
            run = list(columns)
            around = red[frame, max(line - 1, 0) : line + 2, max(run[0] - 1, 0) : run[-1] + 2]
            if marked and len(run) <= 2 and (around.sum() == len(run)) == alone:
                expected[frame, line, run] = True

    concept = Concept(name="Dash", rules=[Rule(colours=[RED], width=(1, 2), alone=alone)])
    labels = label_pixels(red[..., None] * np.array(RED, np.uint8), [concept])

    assert expected.any()
    np.testing.assert_array_equal(labels, expected)


def random_frames(config, steps):
    rng = np.random.default_rng(0)
    with gymnasium.make(config.environment.id) as game:
        game.reset(seed=0)
        for step in range(steps):
            frame, _, over, _, _ = game.step(rng.integers(game.action_space.n))
            if over:
                game.reset()
            if step % 5 == 0:
                yield frame


@pytest.mark.parametrize(
    ("game", "margin", "only_later"),
    [
        ("assault", slice(0, 12), set()),
        ("battle-zone", slice(178, 210), set()),
        ("enduro", slice(156, 210), set()),
        ("pong", slice(0, 24), set()),
        ("seaquest", slice(0, 32), {"Torpedo"}),
        ("space-invaders", slice(196, 210), set()),
    ],
)
def test_bundled_rules_find_their_concepts_within_the_kept_patches(game, margin, only_later):
    text = (files("policylens_server.configs") / "games" / f"{game}.yaml").read_text()
    config = GameConfig(**yaml.safe_load(text))
    # Enduro's first day, through ice, night and fog, lasts 3,328 steps.
    frames = np.stack(list(random_frames(config, 3400 if game == "enduro" else 2000)))

    labels = label_pixels(frames, config.concepts)
    patches = Grid(frames.shape[1]).concepts(labels)

    found = {config.concept_names[label - 1] for label in np.unique(patches) if label}
    assert found >= set(config.concept_names) - only_later
    assert (patches > 0).sum(1).max() <= config.network.keep
    assert not labels[:, margin].any()
