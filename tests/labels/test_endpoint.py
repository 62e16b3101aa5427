"""Requests to an endpoint: keys, retries, concurrency, and stored replies."""

import subprocess
import sys
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.executor import remote
from hglib.executor.journal import Journal
from hglib.extract.endpoint import ChatRequest, read_api_key
from tests.labels.mock_server import build_completion, get_prompt


def fetch_texts(endpoint, directory, count=1):
    requests = [ChatRequest([{"role": "user", "content": str(i)}], {}) for i in range(count)]
    return [reply["text"] for reply in remote.fetch_replies(endpoint, requests, directory)]


def test_openai_variables_reach_no_other_server(server, tmp_path, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: secret\nAuthorization: secret")
    fetch_texts(server.make_endpoint(), tmp_path)
    assert "secret" not in str(server.headers) and "authorization" not in server.headers[0]
    assert read_api_key(hg.Endpoint("https://api.openai.com/v1", model="m")) == "secret"
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1"):
        assert read_api_key(hg.Endpoint(url, model="m")) is None


def test_a_named_key_is_sent_but_never_stored_or_shown(server, tmp_path, monkeypatch, capsys):
    endpoint = server.make_endpoint(api_key_variable="TEST_KEY", concurrency=1)
    with pytest.raises(hg.InputError, match="TEST_KEY holds no API key"):
        fetch_texts(endpoint, tmp_path)
    monkeypatch.setenv("TEST_KEY", "secret")
    server.respond = lambda body: "a" if get_prompt(body) == "0" else (401, {"error": "bad secret"})
    with pytest.raises(hg.HglibError, match=r"401.*bad \[API key\].*api_key_variable") as failure:
        fetch_texts(endpoint, tmp_path, 2)
    assert server.headers[0]["authorization"] == "Bearer secret"
    stored = (tmp_path / remote.REPLIES_FILE).read_text()
    assert "secret" not in f"{failure.value}{capsys.readouterr()}{stored}{endpoint!r}"


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "http://user:secret@127.0.0.1/v1"},
        {"url": "http://127.0.0.1/v1?key=secret"},
        {"url": "127.0.0.1:8000"},
        {"url": "http://127.0.0.1/v1", "api_key": "secret"},
        {"url": "http://127.0.0.1/v1", "api_key_variable": "sk-secret"},
    ],
)
def test_invalid_settings_are_refused_without_their_values(settings):
    with pytest.raises(ValueError, match=r"url|api_key") as failure:
        hg.Endpoint(model="m", **settings)
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize("failure", [(429, {}), (503, {}), (200, b""), (200, {"choices": []})])
def test_transient_failures_are_retried_a_bounded_number_of_times(server, tmp_path, failure):
    server.respond = lambda body: failure if len(server.bodies) < 5 else "a"
    with pytest.raises(hg.HglibError, match="run the same command again"):
        fetch_texts(server.make_endpoint(max_retries=2), tmp_path)
    assert len(server.bodies) == 3
    assert fetch_texts(server.make_endpoint(max_retries=2), tmp_path) == ["a"]


@pytest.mark.parametrize("failure", [(307, {}), (200, b"<html>"), (400, {"error": "no logprobs"})])
def test_a_permanent_failure_stops_the_pass(server, tmp_path, failure):
    server.respond = lambda body: failure
    with pytest.raises(hg.HglibError, match=r"remote at http://127\.0\.0\.1"):
        fetch_texts(server.make_endpoint(concurrency=1), tmp_path, 20)
    assert len(server.bodies) == 1


def test_a_timeout_keeps_the_other_replies(server, tmp_path):
    released = threading.Event()
    server.respond = lambda body: (get_prompt(body) != "2" or released.wait()) and "a"
    fetch_texts(server.make_endpoint(), tmp_path, 2)
    with pytest.raises(hg.HglibError, match=r"Raise `timeout` from 0\.1"):
        fetch_texts(server.make_endpoint(timeout=0.1, max_retries=0), tmp_path, 3)
    released.set()
    assert fetch_texts(server.make_endpoint(), tmp_path, 3) == ["a"] * 3
    assert Counter(map(get_prompt, server.bodies)) == {"0": 1, "1": 1, "2": 2}


def test_concurrency_is_reached_and_not_exceeded(server, tmp_path):
    barrier, slots, was_free = threading.Barrier(3, timeout=30), threading.Semaphore(3), []

    def respond(body):
        was_free.append(slots.acquire(blocking=False))
        barrier.wait()
        slots.release()
        return get_prompt(body)

    server.respond = respond
    assert fetch_texts(server.make_endpoint(concurrency=3), tmp_path, 9) == [*"012345678"]
    assert was_free == [True] * 9


def test_a_killed_pass_repeats_no_finished_request(server, tmp_path):
    endpoint = server.make_endpoint(concurrency=1)
    script = (
        "from pathlib import Path; from hglib import Endpoint; from hglib.executor import remote\n"
        "requests = [remote.ChatRequest([dict(role='user', content=c)], {}) for c in '01234']\n"
        f"remote.fetch_replies({endpoint!r}, requests, Path({str(tmp_path)!r}))"
    )
    server.respond = lambda body: process.kill() or "a" if len(server.bodies) == 4 else "a"
    process = subprocess.Popen([sys.executable, "-c", script])
    assert process.wait() != 0
    fetch_texts(endpoint, tmp_path, 5)
    assert "".join(map(get_prompt, server.bodies)) == "012334"


@given(st.lists(st.text(), min_size=1, max_size=4), st.integers(1, 30))
def test_a_truncated_journal_loses_only_its_last_entry(tmp_path_factory, values, lost_bytes):
    path = tmp_path_factory.mktemp("journal") / "entries.jsonl"
    for index, value in enumerate([*values, "a last entry that is truncated"]):
        Journal(path).append(str(index), value)
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    Journal(path).append("next", 1)
    assert list(Journal(path).entries.values()) == [*values, 1]


def test_a_users_file_of_the_same_name_is_not_appended_to(server, tmp_path):
    (tmp_path / remote.REPLIES_FILE).write_text('{"response": "mine"}')
    with pytest.raises(hg.InputError, match="not written by hglib"):
        fetch_texts(server.make_endpoint(), tmp_path)
    assert not server.bodies


def test_parameters_can_be_replaced_and_omitted(server, tmp_path):
    request = ChatRequest([], remote.LOGPROB_PARAMETERS | {"temperature": 0, "seed": 1})
    endpoint = server.make_endpoint(omit=["logprobs", "seed"], extra_body={"temperature": 1})
    server.respond = lambda body: build_completion(None)
    assert remote.fetch_replies(endpoint, [request], tmp_path)[0]["text"] == ""
    assert server.bodies == [{"model": "remote", "messages": [], "temperature": 1}]
