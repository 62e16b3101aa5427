import re

import hglib as hg
from tests.study.helpers import keep_choice_arm


def test_it_lists_steps_downloads_and_what_is_missing(hglib, monkeypatch, tmp_path):
    def refuse_llama(prompts):
        if "llama" in prompts.arm.model:
            raise hg.InputError("it is gated")

    monkeypatch.setattr("hglib.runs.validation.check_model", refuse_llama)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    status, output = hglib("run", "paper", "--dry-run", "--out", tmp_path / "out")
    steps, missing = output.split("Missing")
    assert status == 0 and "cwe: download https://" in steps
    assert "task: choice; further signals: top 20 log-probabilities, asking again" in steps
    assert "07_readouts.Qwen2.5-7B-Instruct.recall.xgboost" in steps
    assert "it is gated" in missing and "a GPU" in missing


def test_the_quick_study_matches_the_recording(hglib, monkeypatch, tmp_path):
    monkeypatch.setattr("hglib.study.dry_run._describe_size", lambda prompts, main_pass: [])
    monkeypatch.setattr("hglib.extract.backend.describe_model", lambda settings: None)
    output = hglib("run", "quick", "--dry-run", "--out", tmp_path)[1]
    assert "300 prompts; no model runs" in output and "Nothing is missing" in output


def test_its_counts_match_the_run_and_it_loads_no_weights(
    hglib, simulated, tiny, tmp_path, monkeypatch
):
    keep_choice_arm(
        simulated, arm_settings="limit = 24\nmax_new_tokens = 4\np_true = false\nask_again = false"
    )
    simulated.write_text(simulated.read_text().replace("simulated/alpha", tiny()))
    directory = tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("transformers.PreTrainedModel.from_pretrained", None)
        output = hglib("run", simulated, "--dry-run", "--out", directory)[1]
    assert "Nothing is missing" in output and "time:" not in output and not directory.exists()
    assert hglib("freeze", simulated, "--out", directory)[0] == 0
    assert re.search(r"memory: [\d.]+[kM]B of weights, and at most .* batch of 24 prompts", output)
    generations = hg.open_arm(directory).run.generations
    token_count = generations.query("sample == 0")["prompt_token_ids"].map(len).sum()
    assert f"24 prompts of {token_count:,} tokens; {len(generations)} responses" in output


def test_the_disk_estimate_is_near_the_size_of_the_run(hglib, simulated, tmp_path):
    keep_choice_arm(simulated, arm_settings="p_true = false\nask_again = false")
    output = hglib("run", simulated, "--dry-run", "--time", "--out", tmp_path / "out")[1]
    assert "extrapolated from 64 prompts" in output
    hglib("freeze", simulated, "--out", tmp_path / "out")
    size = sum(path.stat().st_size for path in (tmp_path / "out/runs").rglob("*.*"))
    assert 0.5 < 1e6 * float(re.search(r"disk: about ([\d.]+)MB", output)[1]) / size < 2
