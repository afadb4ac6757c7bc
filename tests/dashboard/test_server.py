"""Who the server answers, and what it says to requests that it cannot meet."""

import json
import shutil
import signal
import socket

import pytest

from tachograph.record.events import PostMortem
from tests.helpers.dashboard import Server, run_folder, served
from tests.helpers.profile_jobs import refusal
from tests.helpers.records import Record
from tests.rigs.network import loopback_only


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with loopback_only(), served(tmp_path_factory.mktemp("server")) as started:
        record = Record(run_folder(started.tacho, "done"))
        for time in range(10):
            record.sample(time)
        record.ends(10, 0)
        yield started


def test_every_route_wants_the_token(server):
    schema = server.request("/openapi.json").json()
    routes = [(method, path) for path, methods in schema["paths"].items() for method in methods]
    assert {("get", "/metrics"), ("post", "/page/runs/{run}/profile")} < set(routes)
    assert "markers" in schema["components"]["schemas"]["Timeline"]["properties"]
    for method, path in [*routes, ("get", "/"), ("get", "/openapi.json")]:
        assert server.request(path.format(run="done", capture="1"), method, {}).status_code == 401
    for wrong in (server.token[:-1], "é", ""):
        assert server.request("/", headers={}, params={"token": wrong}).status_code == 401
    page = server.request("/", headers={}, params={"token": server.token})
    assert (page.status_code, page.headers["referrer-policy"], page.cookies) == (200, "no-referrer", {})
    assert server.request("/metrics").headers["content-type"].startswith("text/plain")


def test_the_stable_routes_are_few_and_answer_as_the_commands_do(server):
    paths = server.request("/openapi.json").json()["paths"]
    stable = {path for path in paths if any("stable" in route["tags"] for route in paths[path].values())}
    assert stable == {"/api/runs", "/api/runs/{run}/verdict", "/metrics"}
    assert all(path.startswith("/page/") for path in paths.keys() - stable)
    [row] = [row for row in json.loads(server.tacho("ls", "--json").stdout) if row["id"] == "done"]
    assert row in server.request("/api/runs").json()
    assert server.request("/api/runs/done/verdict").json() == server.tacho.why("done")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),  # through a tunnel
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.example"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_host_and_origin(server, headers, status):
    assert server.request("/api/runs", headers=headers, params={"token": server.token}).status_code == status


def test_it_listens_on_one_loopback_address(server):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", server.port))


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/nothing", None, 404, "no run has"),
        ("/done/timeline?start=5&end=1", None, 400, "start before the end"),
        ("/done/timeline?start=nan", None, 422, "start"),
        ("/done/log?node=other", None, 400, "no node"),
        ("/done/held", None, 400, "was not sampled"),
        ("/done/captures/..manifest", None, 400, "missing"),
        ("/done/profile", {"pid": 100, "seconds": 1e6}, 422, "seconds"),
        ("/done/profile", {"pid": 100, "native": True}, 400, "exact"),
        ("/done/stacks", {"pid": 1}, 400, "no process of done has the pid 1"),
    ],
)
def test_errors_say_why(server, path, body, status, words):
    response = server.request(f"/page/runs{path}", "POST" if body else "GET", json=body)
    assert (response.status_code, words in response.text) == (status, True), response.text


def test_a_damaged_run_is_named_and_a_changed_one_is_judged_again(server):
    (run_folder(server.tacho, "torn") / "manifest.json").write_text("{")
    record = Record(run_folder(server.tacho, "late"))
    record.add(PostMortem(time=1))
    assert "torn" in server.answer("")["skipped"][0]
    assert server.answer("/late/verdict")["verdict"]["cause"] == "lost"
    record.ends(2, 0)
    assert server.answer("/late/verdict")["verdict"] == server.tacho.why("late")


def test_a_folder_outside_the_store_a_chosen_token_and_a_busy_port(server, tacho, tmp_path):
    shutil.copytree(server.tacho.home / "runs/done", tmp_path / "copy")
    assert "give another --port" in refusal(tacho, "ui", "--port", server.port)
    tacho.env["TACHO_UI_TOKEN"] = "short"
    assert "too easy to guess" in refusal(tacho, "ui")
    tacho.env["TACHO_UI_TOKEN"] = "a token that is long enough"
    other = Server(tacho, tmp_path / "copy")
    assert (other.token, other.address.partition("#")[2]) == (tacho.env["TACHO_UI_TOKEN"], "run=done")
    assert other.answer("/done")["run"]["cause"] == "ok"
    other.process.send_signal(signal.SIGINT)
    assert "Traceback" not in other.process.communicate(timeout=60)[1]
