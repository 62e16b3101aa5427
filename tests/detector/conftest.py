"""Simulated runs and their exported detectors. Tests share them, and change none."""

import pytest

import hglib as hg
from hglib.detector.export import export_detector
from hglib.runs.simulate import write_study

FAST_PROTOCOL = {"outer_folds": 2, "c_grid": [1]}


@pytest.fixture(scope="package")
def questions(tmp_path_factory):
    directory = write_study(tmp_path_factory.mktemp("questions"), prompts=60).parent
    return hg.read_questions(directory / "simulated-questions.json")


@pytest.fixture(scope="package")
def collect_choice(tmp_path_factory, questions):
    def collect(**changes):
        options = {"model": "simulated/a", "task": "choice", "questions": questions}
        options |= {"samples": 3, "ask_again": False, "batch_size": 200}
        return hg.collect(tmp_path_factory.mktemp("choice"), **options | changes)

    return collect


@pytest.fixture(scope="package")
def collect_long(tmp_path_factory):
    def collect(responses, unit="sentence", **changes):
        options = {"model": "simulated/a", "task": "long", "unit": unit, "responses": responses}
        return hg.collect(tmp_path_factory.mktemp("long"), **options | changes)

    return collect


@pytest.fixture(scope="package")
def choice_run(collect_choice):
    return collect_choice(depths=[0.4, 0.7])


@pytest.fixture(scope="package")
def sentence_run(collect_long):
    return collect_long(hg.long_answers(40))


@pytest.fixture(scope="package")
def export(tmp_path_factory):
    def export_run(run, **options):
        directory = tmp_path_factory.mktemp("detector")
        export_detector(run, 0.7, **options, **FAST_PROTOCOL).save(directory)
        return directory

    return export_run


@pytest.fixture(scope="package")
def choice_detector(export, choice_run):
    return export(choice_run)


@pytest.fixture(scope="package")
def sentence_detector(export, sentence_run):
    return export(sentence_run)
