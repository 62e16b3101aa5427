"""`hglib run` from end to end, on simulated models, and the notebooks on the study that it made."""

import io
import json
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from contextlib import chdir, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hglib as hg
from hglib import store
from hglib.runs.simulate import write_study
from hglib.study import commands, scheduler
from hglib.study.kernel import Kernel
from hglib.study.plan import NOTEBOOKS
from hglib.study.workspace import open_workspace
from tests import plain
from tests.conftest import compile_latex

CHOICE = "alpha/choice"
READOUTS = 'readouts = ["l2_wide", "mlp", "xgboost"]'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A frozen study, run on two kernels: one model with every analysis, and one with none."""
    study = write_study(tmp_path_factory.mktemp("study"), prompts=100, models=["alpha", "beta"])
    header, recall, choice, other_recall, _ = study.read_text().split("[[arms]]")
    analyses = ["path_b", "statements", "grouping", "controls"]  # the choice arm has the others
    arms = [f"{recall}analyses = {analyses}\n", choice, f"{other_recall}analyses = []\n"]
    study.write_text("[[arms]]".join([f"{READOUTS}\n{header}", *arms]))
    directory = study.parent / "out {0}"
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()):
        patch.setattr("hglib.study.scheduler.choose_kernel_count", lambda workspace: 2)
        commands.freeze(str(study), directory, None)
        commands.run(str(study), directory, None)
    return directory


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """It starts in an empty directory, where no notebook finds the checkout's `runs/quick`."""
    with chdir(tmp_path_factory.mktemp("cwd")), Kernel() as kernel:
        yield kernel


def read_table(out, name, **cells):
    rows = pd.read_csv(out / f"tables/{name}.csv")
    return rows[(rows[list(cells)] == pd.Series(cells)).all(axis=1)] if cells else rows


def read_outputs(path):
    cells = nbformat.read(path, 4).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    # A kernel may send one printed line in several pieces.
    return "".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)


def compute_digests(directory):
    return {
        path: store.compute_file_digest(path) for path in directory.rglob("*") if path.is_file()
    }


def test_all_16_tables_and_4_figures_hold_numbers(out):
    for number in range(1, 17):
        files = list(out.glob(f"tables/table_{number:02}_*"))
        assert sorted(path.suffix for path in files) == [".csv", ".md", ".tex"], number
        rows = pd.read_csv(files[0].with_suffix(".csv"))
        assert len(rows) and rows.notna().all(axis=None), number
        assert number in (1, 2, 5, 6, 8) or rows.select_dtypes("number").size
        assert "Simulated data" in files[0].with_suffix(".tex").read_text(encoding="utf-8")
    for number in range(1, 5):
        files = out.glob(f"figures/figure_{number:02}_*")
        assert sorted(path.suffix for path in files) == [".pdf", ".png"]


def test_the_planted_signal_is_reported_at_its_depth_and_not_in_controls(out):
    assert (read_table(out, "table_03_main")["95% low"] > 0).all()
    assert list(read_table(out, "verdict")["Verdict"]) == ["adds"] * 3
    assert set(read_table(out, "controls", Verdict="adds")["Added block"]) == {"real states"}
    layers = read_table(out, "layers", Task="choice")
    assert layers["Note"].iloc[-1] == "chosen: answer at 0.7 (3)"
    assert layers["95% low"].iloc[0] < 0 < layers["95% low"].iloc[-1]
    assert set(layers["Position"]) == {"answer", "prompt", "best"}
    assert "adds" not in set(read_table(out, "before_answering")["Verdict"])
    assert "adds" in set(read_table(out, "leaderboard")["Verdict"])
    assert list(read_table(out, "comparability")["Records in both"]) == [400]
    assert set(read_table(out, "standing")["Standing"]) == {"confirmatory"}


def test_the_card_names_the_detectors_that_add(out):
    gains = read_table(out, "detector_gains", Task="choice")
    adding = ", ".join(gains.query("Verdict == 'adds'")["Detector"])
    first_screen = (out / "report.html").read_text(encoding="utf-8").partition("<details>")[0]
    assert adding and f"correction: {adding}" in first_screen
    assert (out / "figures/detectors.png").exists()


def test_the_nested_baselines_reach_the_main_result(out):
    ladder = read_table(out, "ladder", Task="choice").set_index("Baseline")["ΔH"]
    main = hg.open_study(out).results("path-A")["alpha", "choice", "path-A"]
    assert ladder["agreement among samples"] == pytest.approx(main.gain.estimate)
    assert ladder["strong baseline"] == pytest.approx(main.strict_gain.estimate)


def test_false_alarms_come_out_near_the_requested_rate(out):
    metrics = read_table(out, "decisions", Task="choice").set_index("Metric")
    assert metrics.loc["false alarms at the 10% threshold", "S*+H"] == pytest.approx(0.1, abs=0.05)
    assert metrics.loc["caught at 10%", "95% low"] > 0


def test_d_is_that_of_plain_stacks_of_the_output_alone(out):
    def compute_skill(arm):
        dataset = hg.open_arm(out, arm)
        y, blocks = dataset.labels, {name: dataset.blocks[name] for name in ("B3", "B4")}
        folds = hg.folds(y, groups=dataset.groups, **dataset.protocol)
        scores = plain.held_out_scores(y, blocks, blocks["B4"], folds)
        return max(0, 2 * plain.mean_auroc(y, scores["baseline"]) - 1)

    expected = compute_skill(CHOICE) - compute_skill("alpha/recall")
    assert read_table(out, "contrast")["D"].item() == pytest.approx(expected, abs=0.01)


def test_a_stratums_gain_is_that_of_its_own_records(out):
    dataset = hg.open_arm(out, CHOICE)
    y, options = dataset.labels, {"groups": dataset.groups, **dataset.protocol}
    result = hg.conditional_gain(y, dataset.blocks, dataset.states, cache=dataset.cache, **options)
    confidence = np.array([row.token_logprobs[-1] for row in dataset.records.itertuples()])
    high = np.zeros(len(y), dtype=bool)
    for fold in hg.folds(y, **options):
        high[fold.test] = confidence[fold.test] > np.median(confidence[fold.train])
    aurocs = [plain.mean_auroc(y[high], result.scores[k][:, high]) for k in ("fused", "baseline")]
    reported = read_table(out, "strata", Task="choice", Stratum="more confident")["ΔH"].item()
    assert reported == pytest.approx(aurocs[0] - aurocs[1])


def test_e3_labels_and_pools_only_the_mentions_in_the_block(out):
    run = hg.open_run(out / "runs/alpha/recall")
    records = run.records
    block = hg.in_vocabulary_blocks(records.assign(group=range(len(records))), 3)["block"]
    real = records[~records["error"].astype(bool) & (block == 0)].iloc[0]
    fabricated = records[records["error"].astype(bool) & (block == 1)].iloc[0]
    both = records.iloc[[real.name, real.name]].reset_index(drop=True)
    for name in ("answers", "mention_errors", "mention_rows", "mention_positions"):
        both.at[0, name] = np.concatenate([real[name], fabricated[name]])
    block_records = hg.in_vocabulary_blocks(both, 3)
    assert not block_records["error"].any()
    np.testing.assert_array_equal(run.pooled(block_records, 0.7)[0], run.states()[real.name])
    block_records = hg.in_vocabulary_blocks(records, 3).explode("answers")
    assert all(
        block_records.groupby(key)["block"].nunique().max() == 1 for key in ("id", "answers")
    )


def test_exhibits_link_to_the_cell_that_made_them_and_back(out):
    report = (out / "report.html").read_text(encoding="utf-8")
    for name, notebooks, code in [
        ("overview", {"11", "12"}, ".save("),
        ("tunings", {"11"}, "Table(&#34;tunings"),
        ("table_07_accounting", {"03"}, "Table(&#34;table_07"),
    ]:
        figure = report.split(f'id="{name}"')[1].partition("</figure>")[0]
        links = re.findall(rf'href="(pages/[^"#]+)#{name}"[^>]*>([^<]+)', figure)
        assert {path[6:8] for path, _ in links} == notebooks
        for path, label in links:
            assert label.partition(" (")[0].replace(", ", ".") in path
            cell = (out / path).read_text(encoding="utf-8").split(f'id="{name}"')[1]
            assert f'href="../report.html#{name}"' in cell and code in cell.partition("</pre>")[0]
    for path in out.glob("pages/*.html"):
        assert str(out.parent) not in path.read_text(encoding="utf-8")
    uri, name = re.search(r'x-tex;base64,([^"]+)" download="([^"]+)"', report).groups()
    assert b64decode(uri) == (out / "tables" / name).read_bytes()


def test_only_the_html_report_quotes_the_data(out):
    records = hg.open_arm(out, CHOICE).records
    report = (out / "report.html").read_text(encoding="utf-8")
    examples = report.split('id="examples"')[1].partition("</figure>")[0]
    quoted = records[[question in examples for question in records["question"]]]
    assert len(quoted) == 4 and quoted["error"].all() and "no label is doubtful" in report
    for path in (out / "report.md", *out.glob("tables/*")):
        text = path.read_text(encoding="utf-8")
        assert not any(question in text for question in records["question"])
    assert "We ran simulated/alpha (revision" in (out / "report.md").read_text(encoding="utf-8")


def test_the_study_the_command_and_the_function_give_one_result(out, hglib, tmp_path):
    """The study fitted its columns on two kernels; the others start from an empty cache."""
    saved = hg.open_study(out).results("path-A")["alpha", "choice", "path-A"]
    result = hg.compute_run_gain(hg.open_run(out / "runs" / CHOICE))
    assert hglib("gain", out / "runs" / CHOICE, "--out", tmp_path)[0] == 0
    from_command = hg.Result.from_dict(store.read_json(tmp_path / "result.json"))
    assert saved.to_dict() == result.to_dict() == from_command.to_dict()


def test_the_tables_compile(out, tmp_path):
    compile_latex([path.read_text(encoding="utf-8") for path in out.glob("tables/*.tex")], tmp_path)


def test_the_report_opens_with_the_answer_and_its_links_need_no_network(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    offsets = [page.index(text) for text in ("Simulated data", "the states add", "<img", "<table")]
    assert offsets == sorted(offsets)
    assert not re.search(r">\s*(?:nan|None)\s*<|−0\.0000", page)
    for path in (out / "report.html", *out.glob("pages/*.html")):
        text = path.read_text(encoding="utf-8")
        assert not re.search(r'<script|<link|src="(?!data:)', text)
        links = re.findall(r'href="(?!data:)([^"#]+)', text)
        assert all((path.parent / link).exists() for link in links)


def test_the_steps_in_04_give_the_calls_gain(out):
    for path in out.glob("notebooks/04_*"):
        assert "The same gain as above: True" in read_outputs(path)


@pytest.fixture
def edited_04(tmp_path):
    """Notebook 04 without B4, and with a sparse block called H."""
    text = (NOTEBOOKS / "04_e1_paths.ipynb").read_text(encoding="utf-8")
    text = text.replace('# del baseline[\\"B5\\"]', 'del baseline[\\"B4\\"]')
    block = "baseline['H'] = hg.Dense(sparse.csr_array(np.eye(len(y), 3)))  # baseline["
    (tmp_path / "04.ipynb").write_text(text.replace("# baseline[", block), encoding="utf-8")
    return tmp_path / "04.ipynb"


def test_exploring_shows_a_new_gain_and_writes_nothing(out, kernel, edited_04, tmp_path):
    before = compute_digests(out)
    kernel.execute(edited_04, tmp_path / "run.ipynb", {"study": str(out), "arm": CHOICE})
    assert compute_digests(out) == before

    dataset = hg.open_arm(out, CHOICE)
    baseline = {name: block for name, block in dataset.blocks.items() if name != "B4"}
    baseline["H"] = hg.Dense(sparse.csr_array(np.eye(len(dataset.labels), 3)))
    gain = hg.compute_run_gain(dataset.run, baseline=baseline, controls=False).gain
    assert gain != hg.open_study(out).results("path-A")["alpha", "choice", "path-A"].gain
    assert str(gain) in read_outputs(tmp_path / "run.ipynb")


def test_a_result_from_an_edited_notebook_is_not_confirmatory(out, kernel, edited_04, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    kernel.execute(edited_04, tmp_path / "mine.ipynb", {"study": str(copy), "save": True})
    origin = json.loads((copy / "results/alpha.choice.path-A.json").read_bytes())["origin"]
    assert (origin["notebook"], origin["edited"]) == ("mine", True)
    standing = hg.open_study(copy).standing().frame.set_index("Standing")["Analyses"]
    assert standing["not confirmatory: made by an edited notebook"] == "path-A"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("00_quickstart", {"repetitions": 1}),
        ("04_e1_paths", {"path": "C"}),
        ("14_your_data", {"text": "question", "dense": "logprob"}),
    ],
)
def test_notebooks_that_need_no_study(name, parameters, kernel, tmp_path):
    kernel.execute(NOTEBOOKS / f"{name}.ipynb", tmp_path / "out.ipynb", parameters)
    assert "300 (97 errors, 300 groups)" in read_outputs(tmp_path / "out.ipynb")


def test_the_report_shows_results_of_format_1(kernel, tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "stored/format-1", tmp_path / "old")
    main = json.loads((old / "results/alpha.choice.path-A.json").read_bytes())
    controls = main | {"analysis": "controls", "result": {"placebo": {"gain": {"low": -0.25}}}}
    (old / "results/alpha.choice.controls.json").write_text(json.dumps(controls))
    parameters = {"study": str(old), "save": True}
    kernel.execute(NOTEBOOKS / "15_report.ipynb", tmp_path / "out.ipynb", parameters)
    assert read_table(old, "table_03_main")["ΔH"][0] == pytest.approx(
        main["result"]["gain"]["estimate"]
    )
    assert read_table(old, "saved_controls", Figure="placebo: gain: low")["Value"].item() == -0.25


def test_the_notebooks_on_long_answers_and_other_features(kernel, tiny, tmp_path):
    kernel.execute(NOTEBOOKS / "16_long_answers.ipynb", tmp_path / "16.ipynb", {"repetitions": 1})
    assert re.search(r"verdict +adds", read_outputs(tmp_path / "16.ipynb"))
    kernel.execute(NOTEBOOKS / "17_other_features.ipynb", tmp_path / "17.ipynb", {"model": tiny()})
    assert "80 (40 errors, 40 groups)" in read_outputs(tmp_path / "17.ipynb")


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("01_data", {"stuyd": "x"}, "unknown parameter 'stuyd'"),
        ("14_your_data", {"states": "h.npy"}, "`states` is set but `table` is None"),
    ],
)
def test_a_failing_notebook_is_named_with_the_cause(kernel, tmp_path, name, parameters, cause):
    with pytest.raises(hg.HglibError, match=f"{name} failed with InputError: {cause}"):
        kernel.execute(NOTEBOOKS / f"{name}.ipynb", tmp_path / "out.ipynb", parameters)


def test_a_moved_study_computes_only_what_is_corrupt_or_new(out, hglib, tmp_path, monkeypatch):
    moved = shutil.copytree(out, tmp_path / "moved")
    monkeypatch.setattr(
        "hglib.study.preflight.prepare_arm", None
    )  # no input file or model is needed
    for name in ("results/alpha.choice.readout-mlp.json", "results/beta.recall.path-C.json"):
        (moved / name).write_text("{")
    edited_names = ["report.md", "tables/summary.tex", "notebooks/01_data.alpha.choice.ipynb"]
    for name in edited_names:
        (moved / name).write_bytes((moved / name).read_bytes() + b" ")
    (moved / "unblinded/beta.recall.json").write_text("[]")
    study = moved / "study.toml"
    study.write_text(study.read_text().replace('"l2_wide"', '"l2_wide", "l1"'))
    mtimes = {path: path.stat().st_mtime_ns for path in moved.glob("scores/*")}

    status, output = hglib("run", moved)
    assert status == 0, output
    assert sorted(re.findall(r"\d\] (\S+)", output)) == [
        "01_data.alpha.choice",
        "04_e1_paths.beta.recall.C",
        "07_readouts.alpha.choice.l1",
        "07_readouts.alpha.choice.mlp",
        "15_report",
    ]
    [backup] = moved.glob("edited/*")
    assert str(backup) in output and len(compute_digests(backup)) == len(edited_names)
    assert all((backup / n).read_bytes() == (out / n).read_bytes() + b" " for n in edited_names)
    new = [path for path in moved.glob("scores/*") if mtimes.get(path) != path.stat().st_mtime_ns]
    assert [store.read_arrays(path)[1]["learner"] for path in new] == ["l1"]
    table = read_table(moved, "table_03_main").query("Readout != 'L1'").reset_index(drop=True)
    pd.testing.assert_frame_equal(table, read_table(out, "table_03_main"))
    standing = read_table(moved, "standing", Task="choice").set_index("Standing")["Analyses"]
    assert "readout-l2_wide" in standing["confirmatory"]
    assert standing["not confirmatory: added after the freeze"] == "readout-l1"


def test_the_report_is_written_again_only_after_a_change(out, hglib, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    check = (
        "import sys; from hglib.study import commands; commands.run(sys.argv[1], None, None); "
        "print({'torch', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", check, copy], text=True)
    assert output.startswith("Nothing has changed") and output.endswith("set()\n")

    def list_pending_steps(**settings):
        workspace = open_workspace(copy)
        workspace = replace(workspace, study=workspace.study.replace(**settings))
        return [step.name for step in scheduler.get_pending_steps(workspace)]

    for name in ("freeze.json", "unblinded/beta.recall.json", "report.html", "tables/summary.csv"):
        (copy / name).unlink()
        assert list_pending_steps() == ["15_report"], name
        shutil.copy(out / name, copy / name)
    assert list_pending_steps() == []
    assert list_pending_steps(title="Another title") == ["15_report"]
    hg.open_arm(copy, CHOICE, save=True).save("mine", hg.Table("mine", "My table.", [{"a": 1}]))
    assert list_pending_steps() == ["15_report"]
    assert hglib("run", copy)[0] == 0 and "My table." in (copy / "report.md").read_text()


def test_studies_are_joined_in_one_report(out, hglib, kernel, tmp_path, monkeypatch):
    for name, arms in {"first": slice(1, 2), "second": slice(2, 3), "other": slice(0, 1)}.items():
        settings = store.read_json(shutil.copytree(out, tmp_path / name) / "study.json")
        settings["study"]["arms"] = settings["study"]["arms"][arms]
        settings["study"]["protocol"]["seed"] = int(name == "other")
        store.write_json(tmp_path / name / "study.json", settings)
    first, joined = tmp_path / "first", tmp_path / "joined"
    assert "in seed" in hglib("join", first, tmp_path / "other", "--out", joined)[1]
    assert "two arms have the id" in hglib("join", first, out, "--out", joined)[1]

    monkeypatch.setattr("hglib.study.scheduler.Kernel", lambda modules: nullcontext(kernel))
    assert hglib("join", first, tmp_path / "second", "--out", joined)[0] == 0
    columns, summary = ["Arm", "ΔH", "Strict ΔH"], read_table(out, "summary")
    assert (
        read_table(joined, "summary")[columns].values.tolist()
        == summary[columns][1:].values.tolist()
    )
    assert set(read_table(joined, "standing")["Standing"]) == {"confirmatory"}
    page = joined / "pages/04_e1_paths.beta.recall.A.html"
    assert (page.parent / re.search(r'href="([^"]+ipynb)"', page.read_text("utf-8"))[1]).exists()
