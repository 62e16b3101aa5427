"""Where a run's labels come from, and their audit."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

import hglib as hg
from hglib.labels.audit import audit_labels
from hglib.labels.judge_prompts import format_grading_prompt

TASK = """
TEMPLATE = "{{question}}"
def parse(text, item, cut):
    return [("x", (0, 1))] if text.startswith("x") else "no x"
def is_error(answer, item):
    return {}
"""
ANSWERS = pd.DataFrame({
    "question": ["Who?", "Who else?", "And who?", "Who now?"],
    "answer": "Abraham Lincoln",
    "response": ["Abraham Lincoln", "Lincoln", "I don't know.", "Abraham Li"],
    "finish_reason": ["stop", "stop", "stop", "length"],
})  # fmt: skip


def replay(out, responses, task="short", **settings):
    return hg.collect(out, model="simulated/x", task=task, responses=responses, **settings)


def test_the_audit_counts_kinds_and_names_the_token_limit(tmp_path, tiny):
    run = hg.collect(tmp_path, model=tiny(), task="short", responses=ANSWERS)
    audit = audit_labels(run)
    assert list(run.labels) == [False, False, True]
    assert list(audit.kinds) == list(audit.examples["kind"]) == ["sure", "doubtful", "refusal"]
    assert "cut off 1 of 4 responses" in str(audit) and "max_new_tokens" in audit.token_limit


def test_a_run_of_format_1_is_audited_with_its_labels_unchanged():
    directory = Path(__file__).parents[1] / "stored/format-1/runs/alpha/choice"
    stored = pd.read_parquet(directory / "generations.parquet")["error"].dropna()
    run = hg.open_run(directory)
    audit = audit_labels(run)
    assert list(run.labels) == list(stored == 1)
    assert audit.counts["sure"] == len(stored) and "earlier version" in audit.rule


def test_a_model_judges_only_the_doubtful_as_a_plain_pass_would(tmp_path, tiny):
    name = tiny()
    run = replay(tmp_path, ANSWERS[:3], judge_model=name)
    assert list(run.records["labelled_by"]) == ["rule", "judge model", "rule"]
    assert "judged 1 doubtful" in audit_labels(run).rule

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = format_grading_prompt(run.records.iloc[1])
    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(name)(**inputs).logits[0, -1]
    yes, no = logits[tokenizer.convert_tokens_to_ids(["Y", "N"])]
    assert run.labels[1] == (no > yes)


@pytest.mark.parametrize("task", ["short", "choice", "recall", "own"])
def test_a_supplied_label_without_a_marked_answer_covers_the_whole_response(tmp_path, task):
    texts = ["Hard to say.\nPerhaps the second.", "x: the answer is B, or T1059."]
    rows = pd.DataFrame({"prompt": "Q", "response": texts, "error": [True, False]})
    rows["options"] = [["one", "two"]] * 2
    questions = None
    if task == "own":
        task = tmp_path / "own.py"
        task.write_text(TASK.format(True))
    if task == "recall":
        questions = "cwe-4.14"
        rows["response"] = [texts[0], "It is CWE-79."]
    run = replay(tmp_path / "run", rows, task, questions=questions)
    whole, marked = run.records["answer_positions"].map(len)
    assert whole == len(texts[0]) and marked < len(rows["response"][1])
    assert list(run.labels) == [True, False]
    assert len(hg.run_blocks(run)) == 6 and len(audit_labels(run).kinds) == 2


def test_a_task_file_edited_in_one_process_runs_its_new_code(tmp_path):
    rows = pd.DataFrame({"question": ["Q"], "answer": "x", "response": "x"})
    for verdict in (True, False):
        (tmp_path / "own.py").write_text(TASK.format(verdict))
        run = replay(tmp_path / "run", rows, tmp_path / "own.py", overwrite=True)
        assert run.labels[0] == verdict


@pytest.mark.parametrize("value", ["0.03", "'no'"])
def test_a_rule_that_returns_no_boolean_is_refused(tmp_path, value):
    (tmp_path / "own.py").write_text(TASK.format(value))
    rows = pd.DataFrame({"question": ["Q"], "answer": "x", "response": "x"})
    with pytest.raises(hg.InputError, match=f"must return True or False, not {value}"):
        replay(tmp_path / "run", rows, tmp_path / "own.py")
