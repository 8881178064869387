"""Whatever would fail later is refused when it is submitted."""

import pytest
from harness import refused, serving
from tiny import tiny_yaml

import policylens
from policylens_server.configs.library import GAMES, built_in, config_text, parse_config

GOOD = "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Ball, rules: [{rows: [1, 2]}]}]\n"
LAUGHS = "a: &a {x: 1}\n" + "".join(
    f"{chr(98 + n)}: &{chr(98 + n)} {{<<: [*{chr(97 + n)}, *{chr(97 + n)}]}}\n" for n in range(24)
)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "expected settings"),
        ("environment: [", "line 1"),
        ("[" * 5000, "nested too deeply"),
        (LAUGHS, "merge"),
        ("a: !!python/object/apply:os.getcwd []", "line 1.*constructor"),
        (GOOD + "steps: 1\nsteps: 2", "line 4: steps is set twice"),
        (GOOD + "ppo: {learning_rat: 1}", "ppo.learning_rat: no such setting"),
        (GOOD + "ppo: {learning_rate: .nan}", "ppo.learning_rate"),
        (GOOD + "network: {keep: 0}", "network.keep"),
        (GOOD + "anchor: Player", "anchor: 'Player' is not one of the concepts: Ball"),
        (GOOD.replace("v5", "v5, frame_skip: 1, pool_frames: true"), "frame_skip of 2 or more"),
        (GOOD + "processes: 3", "multiple of processes"),
        (GOOD + "q_learning: {n_steps: 3}", "the learner is ppo: .* set `learner: q_learning`"),
        (GOOD + "learner: q_learning\nppo: {clip: 0.1}", "remove `ppo`"),
        (GOOD + "learner: q_learning\nnetwork: {architecture: cnn}", "only for .*`sparse`"),
        (GOOD + "network: {architecture: unguided, objects: 4}", "only for .*`sparse`"),
        (GOOD + "network: {initial_bias: {JUMP: 1}}", "'JUMP' is not one of NOOP"),
        (GOOD + "predicates: {actions: [A]}", "must name each of NOOP"),
        (GOOD + "predicates: {groups: [{predicates: [{text: t, when: puck_dx > 1}]}]}", "puck_dx"),
        (GOOD.replace("[1, 2]", "[300, 400]"), "off the 210×160 screen"),
        (GOOD.replace(", rules: [{rows: [1, 2]}]", ""), "'Ball' has no rules"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_config_is_refused_with_its_cause(client, config, cause):
    with refused("INVALID_ARGUMENT", cause):
        client.train(config=config)
    assert not client.list_jobs()


@pytest.mark.parametrize("environment", ["ALE/Pung-v5", "antigravity:Pong-v5", "Pong"])
def test_an_id_is_only_ever_looked_up(client, environment):
    with refused("NOT_FOUND", "unknown environment.*such as .*Pong"):
        client.train(config=GOOD.replace("ALE/Pong-v5", f"'{environment}'"))


def test_the_anchor_is_a_concept_in_any_case():
    assert parse_config(GOOD + "anchor: BALL").anchor == "Ball"


def test_other_bad_requests(client):
    with refused("NOT_FOUND", "unknown environment 'draughts'.*--env-package"):
        client.train("draughts")
    with refused("INVALID_ARGUMENT", "name a game"):
        client.train()
    with refused("INVALID_ARGUMENT", "not a valid model id"):
        client.train("pong", name="../pong")
    with refused("INVALID_ARGUMENT", "steps"):
        client.train("pong", steps=0)
    with refused("INVALID_ARGUMENT", "network.history must be the base model's: 3"):
        client.train(config=tiny_yaml(), base_model="pong@2")
    with refused("NOT_FOUND", "no annotation set"):
        client.train("pong", annotations="annotationSets/none")


@pytest.mark.ci
def test_every_built_in_game_is_accepted_under_any_spelling(tmp_path):
    with (
        serving("training", "--store", tmp_path, training_workers=0) as server,
        policylens.Client(server.address) as client,
    ):
        for game in [*GAMES, "SpaceInvaders", "ALE/BattleZone-v5"]:
            job = client.train(game)
            assert job.state == job.STATE_QUEUED
            assert built_in(game).environment.id in job.description


@pytest.mark.parametrize("game", GAMES)
def test_a_stored_config_reads_back_the_same(game):
    assert parse_config(config_text(built_in(game))) == built_in(game)
