import pandas as pd
import pytest

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.data.logprobs import MIN_LOGPROB, parse_logprobs
from hglib.data.responses import read_responses


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ([-0.5, 0], [-0.5, 0]),
        ("[-0.5, -9999.0]", [-0.5, MIN_LOGPROB]),
        ("-1.5", [-1.5]),
        (None, []),
        ({"content": None}, []),
        ([{"5": -0.5, "6": -2.0}], [-0.5]),
    ],
)
def test_parse_logprobs(cell, expected):
    assert parse_logprobs(cell).writer_logprobs == expected


@pytest.mark.parametrize("cell", [[0.9], [None], [float("nan")], "high", {"mean": -1}])
def test_invalid_logprobs_are_rejected(cell):
    with pytest.raises(hg.InputError, match="log-probabilit"):
        parse_logprobs(cell)


def test_plain_columns_in_a_csv(tmp_path):
    row = {"prompt": "Q", "response": "ab", "logprobs": [-1.0, -2.0], "tokens": ["a", "b"]}
    pd.DataFrame([row]).to_csv(tmp_path / "log.csv")
    responses = read_responses(tmp_path / "log.csv", ArmConfig(model="m", task="short")).responses
    assert responses.filter(like="writer_").to_dict("list") == {
        "writer_logprobs": [[-1.0, -2.0]],
        "writer_tokens": [["a", "b"]],
    }


@pytest.mark.parametrize("parameter", [True, 5, None])
def test_request_parameter_is_not_a_logprob(parameter):
    table = pd.DataFrame([{"prompt": "Q", "response": "a", "logprobs": parameter}])
    responses = read_responses(table, ArmConfig(model="m", task="short")).responses
    assert "writer_logprobs" not in responses
