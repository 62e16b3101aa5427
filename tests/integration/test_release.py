"""What a release promises: its docs' examples, its wheel, and the files that it stored."""

import doctest
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.config.protocol import AnalysisConfig
from hglib.config.study import StudyConfig
from hglib.runs.blocks import build_strong_blocks
from hglib.runs.simulate import write_study
from hglib.study.workspace import open_workspace

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
STORED = ROOT / "tests/stored/format-1"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_examples_run(page, hglib, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        elif code.startswith(("hglib gain", "hglib extract")):
            status, printed = hglib(*shlex.split(code)[1:])
            assert status == 0, printed
            assert "result" not in names or str(names["result"].gain) in printed


def test_the_docs_links_lead_to_existing_files_and_headings():
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "figures/README.md"]:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_the_reference_names_every_setting_and_public_name():
    pages = [ROOT / "docs/reference" / name for name in ("python.md", "settings.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    names = [
        *ArmConfig.model_fields,
        *AnalysisConfig.model_fields,
        *StudyConfig.model_fields,
        *hg.__all__,
    ]
    assert [name for name in names if not re.search(rf"`[^`]*\b{name}\b", text)] == []


def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if "ipynb_check" in name or "tests/" in name]
        wheel.extractall(tmp_path / "site")

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, text=True
        )

    printed = python(
        "-c",
        "import hglib.study.plan as plan, hglib; hglib.example_data(); print(plan.NOTEBOOKS)",
    )
    assert Path(printed.strip()) == tmp_path / "site/hglib/notebooks"
    python("-m", "hglib", "init", "mine")
    assert len(list(tmp_path.glob("mine/notebooks/*.ipynb"))) == len(
        list(ROOT.glob("notebooks/*.ipynb"))
    )
    study = write_study(tmp_path, prompts=60)
    header, recall, _ = study.read_text().split("[[arms]]")
    study.write_text(f"{header}[[arms]]{recall}analyses = []\n")
    python("-m", "hglib", "run", study, "--out", "out")
    assert "the states add" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_format_1_opens_whole(tmp_path):
    directory = shutil.copytree(STORED, tmp_path / "stored")
    expected = json.loads((directory / "expected.json").read_bytes())
    run = hg.open_run(directory / "runs/alpha/choice")
    assert run.accounting() == expected["accounting"]
    np.testing.assert_allclose(run.states().sum(axis=1), expected["state_sums"], atol=1e-5)
    probabilities = hg.load_detector(directory / "detector").predict_proba(hg.run_blocks(run))
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)
    study = hg.open_study(directory)
    [result] = study.results("path-A").values()
    assert vars(result.gain) == {**expected["gain"], "p": None}
    stored = json.loads((directory / "results/alpha.choice.accounting.json").read_bytes())["result"]
    figures = study.parts("accounting")[0].frame.set_index("Figure")["Value"]
    assert {name.partition(":")[0] for name in figures.index} == set(stored)
    assert figures["audit: values"] == stored["audit"]["values"]
    assert "saved_accounting" in study.write_report({}).read_text(encoding="utf-8")


def test_format_2_opens_whole(tmp_path):
    directory = shutil.copytree(STORED.with_name("format-2"), tmp_path / "stored")
    expected = json.loads((directory / "expected.json").read_bytes())
    run = hg.open_run(directory / "runs/alpha/choice")
    assert (run.accounting(), run.digest) == (expected["accounting"], expected["digest"])
    state_sums = run.states(0.4, "prompt").sum(axis=1)
    np.testing.assert_allclose(state_sums, expected["state_sums"], atol=1e-5)
    signal_sums = {name: block.values.sum() for name, block in build_strong_blocks(run).items()}
    assert signal_sums == pytest.approx(expected["signal_sums"], abs=1e-3)
    probabilities = hg.load_detector(directory / "detector").predict_proba(hg.run_blocks(run))
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-5)
    assert hg.open_run(directory / "long").labels.tolist() == expected["long_labels"]
    study = hg.open_study(directory)
    [result] = study.results("path-A").values()
    assert (vars(result.gain), vars(result.strict_gain)) == (
        expected["gain"],
        expected["strict_gain"],
    )
    assert result.verdict == expected["verdict"]
    assert set(study.standing().frame["Standing"]) == {"confirmatory"}


def test_a_format_2_study_resumes_without_a_model_and_stays_frozen(tmp_path, monkeypatch):
    directory = shutil.copytree(STORED.with_name("format-2"), tmp_path / "stored")
    write_study(tmp_path, prompts=24)
    shutil.copy(tmp_path / "simulated-questions.json", directory)
    monkeypatch.setattr("hglib.extract.simulated.generate_responses", None)
    arm = tomllib.loads((directory / "study.toml").read_text())["arms"][0]
    monkeypatch.chdir(directory)
    run = hg.collect("runs/alpha/choice", **arm)
    assert run.digest == json.loads((directory / "expected.json").read_bytes())["digest"]
    assert set(hg.open_study(directory).standing().frame["Standing"]) == {"confirmatory"}


def test_every_public_name_has_its_arguments_and_an_example_that_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for name in hg.__all__:
        public = getattr(hg, name)
        if inspect.ismodule(public):
            continue
        assert ">>>" in public.__doc__ and "+SKIP" not in public.__doc__, name
        for argument in inspect.signature(public).parameters if inspect.isfunction(public) else ():
            assert re.search(rf"\b{argument}\b", public.__doc__), (name, argument)
        names = vars(sys.modules[public.__module__]).copy()
        runner.run(doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0))
    assert not runner.failures


@pytest.mark.parametrize(
    ("file", "load"),
    [
        ("runs/alpha/choice/manifest.json", hg.open_run),
        ("detector/detector.json", hg.load_detector),
        ("study.json", open_workspace),
    ],
)
def test_a_newer_format_is_refused(tmp_path, file, load):
    path = shutil.copytree(STORED, tmp_path / "stored") / file
    path.write_text(path.read_text(encoding="utf-8").replace('"format": 1', '"format": 9'), "utf-8")
    with pytest.raises(hg.InputError, match=r"has format 9.*upgrade hglib"):
        load(path.parent)
