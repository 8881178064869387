"""Discovery and its checks, on a game that is drawn here, so that the answers are known."""

import numpy as np
import pytest
from scipy import ndimage

from policylens.v1.summary_pb2 import PredicateSpec
from policylens.v1.training_pb2 import ConceptEdit
from policylens_common.patches import Grid
from policylens_server.concepts import checks
from policylens_server.concepts.blobs import segment
from policylens_server.concepts.discovery import discover
from policylens_server.concepts.edits import edited
from policylens_server.concepts.monitor import TrainingMonitor
from policylens_server.concepts.naming import starter_groups
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.random_play import SampledSteps
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import check_config, parse_config, short_text
from policylens_server.envs.vector import Transition
from policylens_server.errors import InvalidInputError, PreconditionError

WHITE, RED, GREEN, YELLOW = (240, 240, 240), (220, 30, 30), (30, 200, 30), (230, 220, 40)
PADDLE, BALL, BIRD, FUEL = 1, 2, 3, 4
GRID = Grid(120, 120, 10)
DIGITS = np.random.default_rng(0).random((10, 7, 5)) < 0.7


def drawn(paddle, ball, bird, fuel, score, odometer):
    """A frame, and its true labels. The ball and the score have the paddle's colour."""
    frame, labels = np.zeros((120, 120, 3), np.uint8), np.zeros((120, 120), np.uint8)
    frame[105:] = 90
    frame[2:9, 10:15][DIGITS[score]] = WHITE
    frame[2:10, 100:105][np.roll([1, 1, 1, 0, 0, 0, 0, 0], odometer) > 0] = YELLOW
    for label, colour, (x, y, width, height) in (
        (PADDLE, WHITE, (paddle, 96, 16, 4)),
        (BALL, WHITE, (*ball, 2, 2)),
        (BIRD, RED, (bird, 20, 8, 8)),
        (FUEL, GREEN, (20, 110, fuel, 4)),
    ):
        frame[y : y + height, x : x + width], labels[y : y + height, x : x + width] = colour, label
    return frame, labels


def played(count=300, seed=0):
    rng, pairs = np.random.default_rng(seed), []
    actions = rng.integers(3, size=count)
    for action in actions:
        paddle, x, y, bird, fuel, score, roll = rng.integers(
            (4, 4, 35, 0, 5, 0, 0), (100, 110, 85, 105, 60, 10, 8)
        )
        ball = np.array([x, y])
        moved = paddle + (0, -4, 4)[action], ball + rng.choice([-3, 3], 2), bird + 2
        before = drawn(paddle, ball, bird, fuel, score, roll)
        pairs.append((*before, drawn(*moved, fuel - 1, score, roll + 1)[0]))
    frames, labels, after = map(np.stack, zip(*pairs, strict=True))
    return SampledSteps(frames, actions, after), labels


@pytest.fixture(scope="module")
def motion():
    return Motion(played()[0])


@pytest.fixture(scope="module")
def found(motion):
    config = check_config({"environment": {"id": "Drawn-v0"}} | discover(motion, GRID.side))
    return config.model_copy(update={"predicates": PredicateSpec(groups=starter_groups(config))})


def marks_of(config, footage):
    return checks.Marks(config, GRID, footage.frames, label_pixels(footage.frames, config.concepts))


def with_concepts(config, *concepts, **network):
    settings = config.model_dump(exclude={"predicates"})
    settings["network"] |= network
    return check_config(settings | {"concepts": concepts})


@pytest.mark.parametrize("seed", range(5))
def test_blobs_are_the_regions_of_one_colour(seed):
    packed = np.random.default_rng(seed).integers(3, size=(2, 9, 11), dtype=np.int32)
    blobs, blob_of = segment(packed)
    for number in range(len(blobs)):
        own, one = blob_of[blobs.frame[number]] == number, blobs[np.array([number])]
        regions, _ = ndimage.label(packed[one.frame[0]] == one.colour[0], np.ones((3, 3)))
        assert (own == (regions == regions[own][0])).all() and own.sum() == one.area[0]
        box = slice(one.top[0], one.bottom[0]), slice(one.left[0], one.right[0])
        assert ndimage.find_objects(own.astype(int)) == [box]


def test_it_finds_the_anchor_the_movers_and_the_gauge_but_no_digit(found):
    assert [(one.name, one.kind) for one in found.concepts] == [
        ("white player", "object"),
        ("small white mover", "object"),
        ("red mover", "object"),
        ("green gauge", "gauge"),
    ]
    assert (found.anchor, found.concepts[3].full_area) == ("white player", 4 * 59)
    footage, truth = played(seed=1)
    assert (label_pixels(footage.frames, found.concepts) == truth).all()
    assert found.network.keep >= (GRID.concepts(truth) > 0).sum(1).max()
    assert parse_config(short_text(found)) == found


def test_nothing_is_the_anchor_if_the_actions_do_nothing(motion):
    footage = motion.sampled
    shuffled = SampledSteps(footage.frames, np.roll(footage.actions, 1), footage.after)
    assert discover(Motion(shuffled))["anchor"] is None


def test_a_still_picture_is_refused(motion):
    frames = motion.sampled.frames[:1].repeat(20, 0)
    with pytest.raises(PreconditionError, match="nothing that moves"):
        discover(Motion(SampledSteps(frames, np.zeros(20, int), frames)))


def test_each_fault_of_a_config_has_its_warning(motion, found):
    def warnings(config):
        marks = marks_of(config, motion.sampled)
        uncovered = [warning for _, warning in checks.uncovered_movers(motion, marks)]
        return [*checks.unseen_concepts(marks), *checks.overflow(marks), *uncovered]

    paddle, ball, bird, fuel = found.model_dump()["concepts"]
    assert warnings(found) == []
    (uncovered,) = warnings(with_concepts(found, paddle, ball, fuel))
    assert "no concept covers a red mover, about 8×8" in uncovered and "[220, 30, 30]" in uncovered
    ghost = {"name": "Ghost", "rules": [{"colours": [(1, 2, 3)]}]}
    (unseen,) = warnings(with_concepts(found, paddle, ball, bird, ghost))
    assert unseen.startswith("Ghost never appears")
    (small,) = warnings(with_concepts(found, paddle, ball, bird, fuel, keep=10))
    assert small.startswith("K is too small") and "green gauge are dropped" in small
    sky = {"name": "Sky", "rules": [{"colours": [(0, 0, 0)], "rows": (20, 29)}]}
    (starved,) = warnings(with_concepts(found, paddle, ball, sky, bird, keep=40))
    assert starved.startswith("red mover gets a patch in only 0%")


def test_edits_rename_merge_and_drop_and_the_starter_spec_follows(found):
    config = edited(
        found,
        [
            ConceptEdit(concept="white player", rename="Paddle"),
            ConceptEdit(concept="red mover", merge_into="small white mover"),
            ConceptEdit(concept="small white mover", rename="Thing"),
            ConceptEdit(concept="green gauge", drop=True),
        ],
    )
    assert (config.concept_names, config.anchor) == (["Paddle", "Thing"], "Paddle")
    footage, truth = played(20)
    assert (label_pixels(footage.frames, config.concepts) == np.array([0, 1, 2, 2, 0])[truth]).all()
    said = {one.text: one.when for group in config.predicates.groups for one in group.predicates}
    assert said["Thing left of the Paddle"] == "thing_dx < -5" and len(said) == 7


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"concept": "Ghost", "drop": True}, "not one of the concepts"),
        ({"concept": "red mover", "merge_into": "red mover"}, "into itself"),
        ({"concept": "red mover", "rename": "White Player"}, "same name"),
        ({"concept": "red mover"}, "changes nothing"),
    ],
)
def test_a_bad_edit_is_refused(found, edit, cause):
    with pytest.raises(InvalidInputError, match=cause):
        edited(found, [ConceptEdit(**edit)])


def watched(config, footage, reward):
    """The warnings of each look, in a run that shows this footage again and again."""
    games = config.ppo.environments
    monitor = TrainingMonitor(config, GRID, lambda frames: label_pixels(frames, config.concepts))
    never, rng, looks = np.zeros(games, bool), np.random.default_rng(0), []
    while len(looks) < 2:
        some = rng.integers(len(footage.frames), size=games)
        after = footage.after[some]
        step = Transition(after, np.full(games, reward), never, never, never, after, [])
        monitor.see(footage.frames[some], footage.actions[some], step)
        if monitor.steps >= monitor.due:
            looks.append(monitor.warnings())
    return looks


def test_training_tells_once_of_what_no_concept_covers(motion, found):
    paddle, ball, _, fuel = found.model_dump()["concepts"]
    (warning,), later = watched(with_concepts(found, paddle, ball, fuel), motion.sampled, reward=1)
    assert warning.startswith("no concept covers a red mover") and not later


def test_training_tells_of_no_reward_and_of_a_game_that_never_starts(motion, found):
    footage = motion.sampled
    (warning,), _ = watched(found, footage, reward=0)
    assert warning.startswith("the agent has earned no reward in 20,000 steps")
    waiting = footage.frames.copy()
    waiting[:, 96:100] = footage.after[:, 96:100]  # only the paddle moves
    (warning,), _ = watched(found, SampledSteps(footage.frames, footage.actions, waiting), reward=0)
    assert warning.startswith("the game seems never to start")
