"""The console over plain HTTP: who may use it, and what it makes of bad input."""

import io
import socket

import numpy as np
import pytest

import policylens
from policylens.environments import play
from policylens_cli.play import SAMPLES
from policylens_web.app import create_app
from policylens_web.game import MAX_GAMES, WatchedGame
from policylens_web.state import Console

TRACE = b"x,action\n" + b"0,0\n1,1\n" * 50


def open_console(client):
    state = Console(client, SAMPLES)
    web = create_app(state, "secret", 8050).test_client()
    web.environ_base["HTTP_ORIGIN"] = "http://localhost"
    return state, web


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
    return web.post("/traces", data={"trace": (io.BytesIO(content), name), **more}).json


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
    address = upload(web, "../../<img src=x>.csv")["go"]
    made = client.wait(address.removeprefix("/").removesuffix("?open"))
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
        assert web.post(f"/{key}/{action}", data=data).json["field"] in data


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
