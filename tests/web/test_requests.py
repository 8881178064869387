"""The console over plain HTTP: who may use it, and what it makes of bad input."""

import io
import socket

import numpy as np
import pytest
from web.driving import finished, open_console

import policylens
from policylens.environments import play
from policylens.episodes import record_episodes
from policylens_cli.play import SAMPLES
from policylens_server.concepts.edits import edited
from policylens_server.configs.library import built_in
from policylens_web import votes
from policylens_web.concept_edits import Change, concept_edits
from policylens_web.game import MAX_GAMES, WatchedGame
from policylens_web.matching import fits
from policylens_web.refusals import FieldError

TRACE = b"x,action,reward,done\n" + b"0,0,0,0\n1,1,1,1\n" * 50
LANDER = SAMPLES / "lunarlander-ppo.csv"


@pytest.fixture
def stranger(client):
    state, web = open_console(client)
    yield web
    state.close()


@pytest.fixture
def web(stranger):
    assert stranger.get("/jobs?token=secret").status_code == 200
    return stranger


def upload(web, name, content=TRACE, **more):
    return finished(web, "/traces", trace=(io.BytesIO(content), name), **more)


def test_nothing_is_served_without_the_token(stranger):
    for address in ("/", "/jobs?token=guess", "/jobs?token=é", "/static/console.js", "/nowhere"):
        page = stranger.get(address)
        assert page.status_code == 403 and "Set-Cookie" not in page.headers
    assert stranger.post("/samples/cartpole-ppo").status_code == 403
    cookie = stranger.get("/jobs?token=secret").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie


def test_another_site_cannot_use_the_cookie(web):
    for origin in ("http://localhost:8888", "null", ""):
        assert web.post("/samples/cartpole-ppo", headers={"Origin": origin}).status_code == 403
    page = web.get("/jobs?token=secret", headers={"Host": "example.test"})
    assert page.status_code == 400 and "<nav" not in page.text


def test_a_files_name_is_only_a_title_and_a_report_has_its_own_origin(web, client):
    made = upload(web, "../../<img src=x>.csv")["go"].removeprefix("/")
    assert client.get_summary(made).display_name == "<img src=x>.csv"
    for page in ("/traces", "/jobs", f"/{made}", f"/{made}?report"):
        text = web.get(page).text
        assert "&lt;img src=x&gt;" in text and "<img src=x>" not in text
    assert "sandbox" in web.get(f"/{made}?report").headers["Content-Security-Policy"]


def test_a_refusal_names_its_field_and_leaves_nothing_stored(web, client):
    before = client.list_traces()
    spec = b"groups: [{name: g, predicates: [{text: t, when: nothing > 1}]}]"
    for answer, field, cause in [
        (upload(web, "empty.csv", b""), "trace", "empty.csv is empty"),
        (upload(web, ".."), "trace", "not a file's name"),
        (upload(web, "a.csv", predicates=(io.BytesIO(spec), "a.yaml")), "predicates", "nothing"),
        (
            upload(web, "b.csv", TRACE[:-16], predicates=(io.BytesIO(spec), "a.yaml")),
            "predicates",
            "nothing",
        ),
        (finished(web, "/concepts", game="Boxing", name="My Boxer"), "name", "such as my-boxer"),
        (finished(web, "/train", game="Boxing", name="pong"), "name", "another name"),
        (upload(web, "a.csv", predicates=(io.BytesIO(b"\xe9"), "a.yaml")), "predicates", "UTF-8"),
        (web.post("/games", data={"model": "pong", "seed": "-1"}).json, "seed", "whole number"),
        (web.post("/import").json, "policy", "choose a file"),
    ]:
        assert answer["field"] == field and cause in answer["error"]
    assert client.list_traces() == before
    page = web.get("/models/nobody")
    assert page.status_code == 404 and "nobody" in page.text


def test_what_is_typed_is_never_read_as_a_file(web, client):
    key = client.upload_trace(SAMPLES / "mountaincar-ppo.csv").name
    for action, data in [
        ("summarize", {"predicates": str(SAMPLES / "mountaincar.yaml")}),
        ("compare", {"other": str(SAMPLES / "mountaincar-dqn.csv")}),
    ]:
        assert finished(web, f"/{key}/{action}", **data)["field"] in data


def test_a_sample_is_stored_once_and_the_taxi_has_its_flaw(web, client):
    first = finished(web, "/samples/taxi-flawed")
    stored = client.list_traces(), client.list_diagnoses()
    assert finished(web, "/samples/taxi-flawed") == first
    assert (client.list_traces(), client.list_diagnoses()) == stored
    finding = client.get_diagnosis(first["go"][1:]).findings[0]
    assert "passenger at B" in finding.label and "north" in finding.label


def test_the_columns_that_are_shown_read_the_file_the_same_way_again(web, client, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "obs": rng.normal(size=(60, 9)),
        "hip": rng.normal(size=60),
        "knee": np.arange(60) % 2,
    }
    np.savez(path := tmp_path / "legs.npz", **arrays)
    held = upload(web, path.name, path.read_bytes())["go"]
    assert "obs_* (9 columns)" in web.get(held).text
    refusal = finished(web, held, **{"role-0": "reward", "role-1": "action", "role-2": "feature"})
    assert refusal["field"] == "columns" and "mark only one" in refusal["error"]
    graph = finished(web, held, **{"role-0": "feature", "role-1": "amounts", "role-2": "amounts"})
    summary = client.get_summary(graph["go"][1:])
    assert [part.name for part in summary.parts] == ["hip", "knee"]

    for trace in (client.get_trace(summary.trace), client.upload_trace(LANDER, keep_file=True)):
        again = client.reread_trace(trace.name, {"roles": trace.columns})
        for field in ("columns", "features", "actions", "signals", "episode_count"):
            assert getattr(again, field) == getattr(trace, field)


def test_edits_to_concepts_apply_together():
    def concepts(*changes, anchor="Player"):
        config = built_in("pong")
        rows = [Change(old, *c) for old, c in zip(config.concept_names, changes, strict=True)]
        return edited(config, concept_edits(rows, config.anchor, anchor))

    pong = built_in("pong")
    assert pong.concept_names == ["Player", "Ball", "Opponent"]
    swapped = concepts(("Ball", "keep"), ("Player", "keep"), ("Opponent", "keep"))
    assert (swapped.concept_names, swapped.anchor) == (["Ball", "Player", "Opponent"], "Ball")
    assert "player_dy" in str(swapped.predicates) and "ball_dy" not in str(swapped.predicates)
    (chained,) = concepts(("", "1"), ("", "2"), ("Player", "keep")).concepts
    assert len(chained.rules) == sum(len(one.rules) for one in pong.concepts)
    fruit = concepts(("Player", "keep"), ("🍎", "keep"), ("🍌", "keep"))
    assert "red_apple_dy" in str(fruit.predicates)
    for changes, field, cause in [
        ([("", "1"), ("", "0"), ("A", "keep")], "fate-0", "circle"),
        ([("A", "keep"), ("", "2"), ("", "drop")], "fate-1", "Opponent is to be dropped"),
        ([("Player", "keep"), ("Ball", "keep"), ("Ball", "keep")], "name-2", "called Ball too"),
    ]:
        with pytest.raises(FieldError, match=cause) as refusal:
            concepts(*changes)
        assert refusal.value.field == field


def test_a_moment_has_the_votes_of_the_model_that_played_and_of_no_other(client, tmp_path):
    model = client.get_model("pong@2")
    played = record_episodes(client, model, tmp_path / "pong.csv", max_steps=60, seed=3)
    trace = client.upload_trace(played.trace)
    assert {one.name for one in client.list_models() if fits(one, trace)} == {model.name}
    around = client.read_steps(trace.name, 50, 3)
    sentences = [step.explanation.reasons.sentence for step in played.first_episode]
    shown = votes.on_frames(client, model, trace, around, seed=3)
    assert [decision["sentence"] for decision in shown] == sentences[47:54]
    around.earlier_actions[:] = [2] * 47
    with pytest.raises(FieldError, match="did not play this trace from seed 3"):
        votes.on_frames(client, model, trace, around, seed=3)


def test_a_server_that_is_down_is_named(tmp_path):
    with policylens.Client(f"unix:{tmp_path}/nothing") as client:
        page = open_console(client)[1].get("/?token=secret")
    assert page.status_code == 502 and "cannot reach a PolicyLens server" in page.text


def test_a_port_in_use_is_one_line(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use; choose another" in command.fails("ui", "--port", taken.getsockname()[1])


def test_a_new_game_ends_the_oldest(web):
    games = [web.post("/games", data={"model": "pong"}).json["game"] for _ in range(MAX_GAMES + 1)]
    assert "closed" in web.post(f"{games[0]}/0").json["error"]
    assert web.post(f"{games[1]}/0").json["number"] == 0
    assert "no step 5" in web.post(f"{games[1]}/5").json["error"]


def test_hiding_one_of_several_objects_leaves_the_others(client):
    model = client.get_model("assault@2")
    game, frames = WatchedGame(client, model, 0), []
    for number, played in enumerate(play(client, model, 0, max_steps=200)):
        step = game.step(number)
        frames.append(played.frame)
        names = [one["concept"] for one in step["objects"]]
        if number > 20 and (twins := [name for name in names if names.count(name) > 1]):
            break
    concept, own = list(model.concepts).index(twins[0]), names.index(twins[0])
    alone = game.what_if(number, [own])
    left = {place for place, marked in alone["marks"] if marked == concept}
    assert left and not left & set(step["objects"][own]["places"])

    together = game.what_if(number, [n for n, name in enumerate(names) if name == twins[0]])
    _, expected = client.what_if("assault@2", frames, first=True, hide=twins[0], reasons=True)
    assert together["sentence"] == expected.sentence
    assert np.allclose(together["margins"][:-1], expected.reasons.concept_margins, atol=0.006)
    assert game.step(number - 5)["number"] == number - 5
    game.close()
