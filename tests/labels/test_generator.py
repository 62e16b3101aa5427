"""An endpoint as the writer of a run's responses, and as a judge without the key."""

import numpy as np
import pandas as pd
import pytest
import transformers

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.features.ask_again import AskAgain
from hglib.features.judge_signal import JudgeSignal
from hglib.features.p_true import PTrue
from hglib.labels.generator import count_missing_replies
from hglib.runs.blocks import build_signal_blocks
from hglib.tasks.prompts import prepare
from tests.labels.mock_server import build_completion, get_prompt

QUESTIONS = pd.DataFrame({
    "question": [f"Which city {i}?" for i in range(4)],
    "options": [["Lima", "Oslo"]] * 4,
    "key": [*"ABAB"],
})  # fmt: skip


def collect(out, questions=QUESTIONS, model="simulated/x", task="choice", **settings):
    return hg.collect(out, model=model, task=task, questions=questions, **settings)


def choose_lima(body):
    prompt = get_prompt(body)
    if "True or False" in prompt:
        return build_completion("True", {"True": -0.5, " false": -1.5, "It": -4})
    chosen, other = "AB" if "A) Lima" in prompt else "BA"
    return build_completion(chosen, {chosen: -0.25, other: -2.0})


def test_the_endpoint_writes_each_response_once_and_its_logprobs_are_b4(server, tmp_path):
    server.respond = choose_lima
    settings = {"generator": server.make_endpoint(), "samples": 2, "ask_again": False}
    collect(tmp_path, QUESTIONS[:3], system="Be brief.", **settings)
    arm = ArmConfig.parse(model="simulated/x", task="choice", system="Be brief.", **settings)
    assert count_missing_replies(prepare(arm, questions=QUESTIONS), tmp_path) == (3, 12)
    run = collect(tmp_path, QUESTIONS[::-1], system="Be brief.", **settings)
    assert sorted(body["temperature"] for body in server.bodies) == [0] * 4 + [0.7] * 8
    assert len({body.get("seed") for body in server.bodies}) == 9
    assert server.bodies[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert list(run.labels) == [True, False, True, False] and len(run.generations) == 12
    scores = run.task_definition.compute_score_features(run.records, run.generations)
    assert set(scores["answer_logprob"]) == {-0.25} and set(scores["share"]) == {1}
    assert "reader_logprobs" in build_signal_blocks(run)


def test_asking_again_and_p_true_go_to_the_writer(server, tmp_path):

    server.respond = choose_lima
    for _ in range(2):
        run = collect(tmp_path, generator=server.make_endpoint(), samples=0, p_true=True)
    assert len(server.bodies) == 12
    assert np.allclose(PTrue().load_values(run), [1.0, np.logaddexp(-0.5, -1.5)])
    assert AskAgain().load_values(run)["same_option"].all()
    assert {"ask_again", "p_true"} <= build_signal_blocks(run).keys()


def test_replies_without_text_are_excluded_and_counted(server, tmp_path):
    replies = [
        "A",
        "",
        (400, {"error": {"code": "context_length_exceeded"}}),
        build_completion(None, message={"refusal": "No."}),
    ]
    server.respond = lambda body: replies[int(get_prompt(body).split("city ")[1][0])]
    settings = {"generator": server.make_endpoint(), "samples": 0, "ask_again": False}
    run = collect(tmp_path, **settings)
    expected = {"empty reply": 1, "refused by the API": 1, "too long for the endpoint": 1}
    assert run.accounting()["excluded"] == expected and "writer_logprobs" not in run.generations
    with pytest.raises(hg.InputError, match="none of the 3 replies"):
        collect(tmp_path, QUESTIONS[1:], **settings)


def test_token_ids_are_replayed_only_if_they_are_the_readers(server, tmp_path, tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model := tiny())
    text_ids = tokenizer.encode("A", add_special_tokens=False)
    padded_ids = tokenizer.encode("A ", add_special_tokens=False)
    server.respond = lambda body: build_completion(
        "A", token_ids=padded_ids if "city 0" in get_prompt(body) else [text_ids[0] + 1]
    )
    settings = {"generator": server.make_endpoint(), "samples": 0, "ask_again": False}
    run = collect(tmp_path, QUESTIONS[:2], model, **settings)
    assert [list(ids) for ids in run.records["response_token_ids"]] == [padded_ids, text_ids]


def test_what_the_chat_api_cannot_express_is_refused_before_any_request(server, tmp_path):
    with pytest.raises(hg.InputError, match="no reply_prefix"):
        collect(tmp_path, generator=server.make_endpoint(), reply_prefix="Answer:")
    assert not server.bodies


def test_judge_signal_never_sees_the_key(server, tmp_path):

    replies = [build_completion("No", {"No": -0.5, "Yes": -2.0}), "Yes, 80%", "No", ""]
    server.respond = lambda body: replies[int(get_prompt(body).split("city ")[1][0])]
    rows = QUESTIONS[["question"]].assign(answer="Reykjavik", response=["Oslo"] * 3 + ["Reykjavík"])
    settings = {"task": "short", "judge_signal": server.make_endpoint()}
    collect(tmp_path, None, responses=rows, **settings)
    run = collect(tmp_path, None, responses=rows.assign(answer="Oslo"), **settings)
    assert len(server.bodies) == 4 and "Reykjavik" not in str(server.bodies)
    scores = JudgeSignal().load_values(run)["error_score"]
    assert list(scores) == pytest.approx([1 / (1 + np.exp(-1.5)), 0.2, 1, 0.5])
    assert "judge_signal" in build_signal_blocks(run)
