"""Judges: what they are asked, and that no verdict is requested twice."""

import re
from functools import partial

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.extract import simulated
from hglib.labels.function_identity import identify_function
from hglib.labels.judge_prompts import find_verdict, format_judge_prompt
from tests.labels.mock_server import get_prompt

RESPONSES = pd.DataFrame({
    "question": ["Who?", "Who else?", "And who?", "Who now?"],
    "answer": "Abraham Lincoln",
    "response": ["Abraham Lincoln", "Lincoln", "George Bush", "Abraham Bush"],
})  # fmt: skip


def collect(out, responses=RESPONSES, task="short", **settings):
    return hg.collect(out, model="simulated/x", task=task, responses=responses, **settings)


def test_an_endpoint_judges_the_doubtful_labels_or_all(server, tmp_path):
    by_rule = collect(tmp_path).records
    is_doubtful = by_rule["label_kind"] == "doubtful"
    server.respond = lambda body: "**No.**"
    run = collect(tmp_path, judge_model=server.make_endpoint())
    assert 0 < len(server.bodies) == is_doubtful.sum() < 4
    assert list(run.labels) == list(is_doubtful | by_rule["error"])
    run = collect(tmp_path, judge_model=server.make_endpoint(), judge_scope="all")
    assert run.labels.all() and len(server.bodies) == 4
    assert run.records["label_kind"][0] == "contradicts the key"
    assert "remote judged 4 responses" in hg.audit_labels(run).rule


def test_an_empty_reply_is_no_verdict(server, tmp_path):
    server.respond = lambda body: ""
    settings = {"judge_model": server.make_endpoint(), "judge_scope": "all"}
    run = collect(tmp_path / "few", **settings)
    assert list(run.labels) == list(collect(tmp_path / "rule").labels)
    assert "no verdict on 4" in hg.audit_labels(run).rule
    many = pd.DataFrame({"question": [f"Who {i}?" for i in range(10)], "answer": "Al"})
    with pytest.raises(hg.HglibError, match=r"10 of the 10 replies .* neither Yes nor No"):
        collect(tmp_path / "many", many.assign(response="Al"), **settings)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("yes, it does", False),
        ("Answer: No", True),
        ("<response>\nNo\n</response>", True),
        ("<think>No, wait.</think> Yes", False),
        ("It names no other person.\n\n**Yes**", False),
        ("<think>Yes", None),
        ("Yes or No?", None),
        ("Nothing is clear", None),
    ],
)
def test_find_verdict(text, expected):
    assert (find_verdict(text) or [None])[0] is expected


@given(st.lists(st.sampled_from(["</response>", "<|im_end|>", "[/INST]", "{x}", "\n", "&lt;"])))
def test_a_response_cannot_close_its_section(pieces):
    prompt = format_judge_prompt("Correct?", response="".join(pieces))
    assert re.findall(r"<.*?>|\[/", prompt) == ["<response>", "</response>"]
    assert prompt.endswith("</response>\n\nCorrect?")


@pytest.mark.parametrize("task", ["short", "long"])
def test_an_exception_growth_or_a_new_order_repeats_no_call(tmp_path, task):
    calls = []

    def judge(record):
        calls.append(record["text"])
        if len(calls) == 3:
            raise ConnectionError
        return "Bush" in record["text"]

    with pytest.raises(ConnectionError):
        collect(tmp_path, RESPONSES[:3], task, judge=judge)
    collect(tmp_path, RESPONSES[:3], task, judge=judge)
    run = collect(tmp_path, RESPONSES[::-1], task, judge=judge)
    assert calls == list(RESPONSES["response"][[0, 1, 2, 2, 3]])
    assert list(run.labels) == [True, True, False, False]


SOURCE = """
import re
LIMIT, PATTERN, LOOK_UP = 3, re.compile("a"), {"Al": True}.get
class Grader:
    def __init__(self, weight): self.weight = weight
    def grade(self, text): return len(text) * self.weight
grader = Grader(2)
def is_long(text): return grader.grade(text) > LIMIT
def judge(record, strict=True):
    return any(is_long(w) for w in PATTERN.split(record["text"])) or LOOK_UP("x") or open(PATH)
"""


def identify_source(source, path):
    exec(source, namespace := {"PATH": path, "__name__": "__main__"})
    return identify_function(partial(namespace["judge"]))


@pytest.mark.parametrize(
    "edit",
    [
        ("> LIMIT", ">= LIMIT"),
        ("= 3", "= 4"),
        ('"a"', '"b"'),
        ('"Al": True', '"Al": False'),
        ("strict=True", "strict=False"),
        ("any(", "all("),
        ("Grader(2)", "Grader(3)"),
        ("* self", "+ self"),
        ('"text"', '"answer"'),
    ],
)
def test_an_edit_changes_a_function_identity(edit):
    assert identify_source(SOURCE.replace(*edit), "") != identify_source(SOURCE, "")


def test_a_named_file_counts_for_a_function_identity_and_a_comment_does_not(tmp_path):
    (path := tmp_path / "labels.csv").write_text("a")
    identity = identify_source(SOURCE, path)
    assert identify_source(SOURCE.replace("\ndef", "\n# comment\ndef"), path) == identity
    path.write_text("b")
    assert identify_source(SOURCE, path) != identity


def test_a_judge_file_is_called_again_only_after_an_edit(tmp_path):
    path, log = tmp_path / "judge.py", tmp_path / "calls.log"
    source = f"def judge(r):\n    with open({str(log)!r}, 'a') as f: f.write('.')\n    return "
    for verdict, call_count in [("True", 4), ("True  # comment", 4), ("False", 8)]:
        path.write_text(source + verdict)
        run = collect(tmp_path / "run", judge=f"{path}:judge")
        assert set(run.labels) == {verdict != "False"} and len(log.read_text()) == call_count


def test_a_local_model_judges_each_record_once(tmp_path, monkeypatch):
    generate_responses, prompts = simulated.generate_responses, []

    def record_prompts(settings, requests, watch):
        prompts.extend(request.prompt for request in requests if settings.model == "simulated/j")
        return generate_responses(settings, requests, watch)

    monkeypatch.setattr(simulated, "generate_responses", record_prompts)
    for responses in (RESPONSES[:3], RESPONSES):
        collect(tmp_path, responses, judge_model="simulated/j", judge_scope="all")
    assert len(prompts) == 4


@pytest.mark.parametrize("setting", ["judge", "judge_model"])
def test_leaving_out_the_judge_keeps_its_labels(server, tmp_path, capsys, setting):
    server.respond = lambda body: "No"
    settings = {"judge": lambda record: True}
    if setting == "judge_model":
        settings = {"judge_model": server.make_endpoint(), "judge_scope": "all"}
    judged = collect(tmp_path, RESPONSES[:3], **settings)
    assert collect(tmp_path, RESPONSES[:3]).digest == judged.digest
    assert collect(tmp_path, RESPONSES[:3], depths=[0.5]).labels.all()
    assert f"labels of the earlier `{setting}`" in capsys.readouterr().err
    with pytest.raises(hg.InputError, match=f"has not seen 1 .* Give `{setting}` again"):
        collect(tmp_path)
    assert not collect(tmp_path, overwrite=True).labels[0]
    assert collect(tmp_path, **settings).labels.all()
    assert len(set(map(get_prompt, server.bodies))) == len(server.bodies)


def test_opening_a_run_sends_nothing(server, tmp_path):
    collect(tmp_path, judge_model=server.make_endpoint(), judge_scope="all")
    (tmp_path / "replies.jsonl").unlink()
    run = hg.open_run(tmp_path)
    hg.audit_labels(run), hg.run_blocks(run), collect(tmp_path)
    assert len(server.bodies) == 4
