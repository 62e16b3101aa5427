import numpy as np
import openpyxl
import pandas as pd
import pyarrow.ipc
import pytest

import hglib as hg
from hglib.data import tables


@pytest.mark.parametrize("kind", ["csv", "jsonl", "xlsx", "parquet"])
def test_a_small_file_that_spans_too_many_cells_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(tables, "MAX_SHEET_CELLS" if kind == "xlsx" else "MAX_CELLS", 399)
    path, diagonal = (
        tmp_path / f"t.{kind}",
        pd.DataFrame(np.eye(20)).add_prefix("c").replace(0, None),
    )
    {
        "csv": lambda: path.write_text("a," * 20 + "\n1" * 20),
        "jsonl": lambda: path.write_text("".join(f'{{"c{n}": 1}}\n' for n in range(20))),
        "xlsx": lambda: diagonal.to_excel(path),
        "parquet": lambda: diagonal.to_parquet(path),
    }[kind]()
    with pytest.raises(hg.InputError, match="limit of 399 cells"):
        tables.read_table(path)


def test_parquet_counts_at_its_decoded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 1 << 20)
    pd.DataFrame({"text": ["a" * 1000] * 2000}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(hg.InputError, match="limit of 1 MB"):
        tables.read_table(tmp_path / "t.parquet")


def test_a_distant_formatted_cell_adds_nothing_to_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "answer"], ["Two?", 2.0], [], ["None?", "N/A"]):
        book.active.append(row)
    book.active["XFD50000"].number_format = "0.0"
    book.save(tmp_path / "q.xlsx")
    assert list(hg.read_questions(tmp_path / "q.xlsx")["accepted"]) == [["2"], ["N/A"]]


def test_xlsx_text_that_starts_with_an_equals_sign_or_has_an_escape(tmp_path):
    pd.DataFrame({"text": ["== compares", "one_x000D_\ntwo"]}).to_excel(tmp_path / "t.xlsx")
    assert list(tables.read_table(tmp_path / "t.xlsx")["text"]) == ["== compares", "one\r\ntwo"]


def test_saved_dataset_directory(tmp_path):
    split = tmp_path / "test"
    split.mkdir()
    (split / "state.json").write_text("{}")
    for index in range(2):
        shard = pyarrow.table({"question": [f"Q{index}"]})
        path = split / f"data-0000{index}-of-00002.arrow"
        with pyarrow.ipc.new_stream(str(path), shard.schema) as writer:
            writer.write_table(shard)
    assert list(tables.read_table(split)["question"]) == ["Q0", "Q1"]
    with pytest.raises(hg.InputError, match=r"splits, \['test'\]"):
        tables.read_table(tmp_path)
