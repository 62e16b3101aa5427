"""Fixtures for the tests of extraction."""

import pytest

import hglib as hg
from tests.extract.helpers import QUESTIONS
from tests.tiny_models import byte_tokenizer


@pytest.fixture
def collect(tmp_path, any_text_task):
    """`hg.collect` with small defaults, for a model's name or a loaded model."""

    def collect_run(model, directory_name="run", **settings):
        defaults = {"depths": [0.5]}
        if "responses" not in settings:
            defaults |= {"questions": QUESTIONS, "max_new_tokens": 10}
        defaults["positions"] = ["answer", "prompt", "last", "mean"]
        defaults |= (
            {"dtype": "float32"} if isinstance(model, str) else {"tokenizer": byte_tokenizer()}
        )
        directory = tmp_path / directory_name
        return hg.collect(directory, model=model, task=any_text_task, **defaults | settings)

    return collect_run


@pytest.fixture(scope="session")
def base_model(tiny):
    """The directory of a tiny Llama that no test modifies."""
    return tiny()
