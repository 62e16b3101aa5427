"""The declared blocks of each task."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.tasks.prompts import prepare
from tests.conftest import OPTIONS
from tests.tiny_models import byte_tokenizer


def get_features(block, n=0):
    return dict(zip(block.names, block.values[n], strict=True))


def test_choice_blocks(choice_run):
    run = choice_run()
    blocks, record = hg.run_blocks(run), run.records.iloc[0]
    assert list(run.labels) == [True, True, False, True]
    assert run.accounting()["excluded"] == {"no letter": 1}
    assert list(blocks["B3"].values[:3]) == [OPTIONS[0], OPTIONS[0], OPTIONS[1]]
    assert blocks["B5"].values[0] == "Q No, not 2 A much longer option Yes"
    assert list(get_features(blocks["B2"]).values()) == [9, 3, 1, 1, 0, 1]

    tokenizer, before = (
        byte_tokenizer(),
        [*record.prompt_token_ids, *record.response_token_ids[:17]],
    )
    with torch.no_grad():
        p = (
            transformers.AutoModelForCausalLM.from_pretrained(run.model)(torch.tensor([before]))
            .logits[0, -1]
            .softmax(0)
        )
    letters = np.array([p[tokenizer.encode(letter + letter.lower())].sum() for letter in "ABC"])
    share = letters / letters.sum()
    assert get_features(blocks["B4"]) == pytest.approx(
        {
            "margin": np.diff(np.sort(np.log(letters)))[-1],
            "letter_entropy": -(share * np.log(share)).sum(),
            "vocabulary_entropy": -(p * p.log()).sum().item(),
            "logprob": p[tokenizer.encode("A")].log().item(),
            "modal_share": 2 / 3,  # of the responses that were parsed
            "share": 2 / 3,
        },
        abs=1e-3,
    )


def test_recall_blocks_see_no_label(tiny, tmp_path):
    responses = ["- CWE-20\n- maybe cwe 079 or CWE-9999, CVE-2021-44228", "CWE-79."]
    table = pd.DataFrame({"prompt": "Unlike CWE-20?", "response": responses})
    run = hg.collect(tmp_path, model=tiny(), task="recall", questions="cwe-4.14", responses=table)
    blocks = hg.run_blocks(run)
    assert list(run.labels) == [True, False]
    assert list(blocks["B1"].values) == ["CWE-79 CWE-9999", "CWE-79"]
    assert list(get_features(blocks["B2"]).values()) == [52, 2, 4, 0, 3, 1, 0, 1, 2]
    scores = get_features(blocks["B4"])
    assert len(scores) == 14
    assert (scores["answer_tokens"], scores["hedging"], scores["share"]) == (15, 1, 1)
    assert (
        get_features(run.task_definition.build_strong_blocks(run.records)["number"])[
            "highest_weakness"
        ]
        == 9999
    )


def test_without_samples_agreement_is_left_out(simulated, tmp_path):
    questions = simulated.parent / "simulated-questions.json"
    run = hg.collect(
        tmp_path / "run",
        model="simulated/a",
        task="choice",
        questions=questions,
        samples=0,
        limit=5,
    )
    assert hg.run_blocks(run)["B4"].names == [
        "margin",
        "letter_entropy",
        "vocabulary_entropy",
        "logprob",
    ]


@pytest.mark.parametrize(("name", "task"), [("generate", "short"), ("options", "choice")])
def test_logs_that_the_real_harness_wrote(name, task, tiny, tmp_path):
    path = Path(__file__).parents[1] / "cases" / f"harness-{name}.jsonl"
    log = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    assert (
        prepare(ArmConfig(model="m", task=task, responses=str(path))).arm.prompt_format
        == "rendered"
    )
    run = hg.collect(tmp_path, model=tiny(), task=task, responses=path)
    prompts = [entry["arguments"]["gen_args_0"]["arg_0"] for entry in log]
    assert list(run.generations["prompt"]) == prompts
    answered = [entry for entry in log if entry["resps"] != [[""]]]
    assert list(run.labels) == [not entry[entry["metrics"][0]] for entry in answered]
    if task == "choice":
        right = [
            answers[0] == "ABC"[int(entry["target"])]
            for answers, entry in zip(run.records["answers"], log, strict=True)
        ]
        assert right == list(~run.labels)
    else:
        assert list(run.generations["text"]) == [entry["resps"][0][0] for entry in log]
