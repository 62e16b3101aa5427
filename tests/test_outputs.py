from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hglib import outputs, store
from hglib.errors import InputError

ACTIONS = st.sampled_from(["write", "write", "delete", "edit", "edit", "corrupt the index"])


def read_contents(directory):
    return [path.read_text() for path in directory.rglob("*.txt")]


@given(st.lists(st.tuples(ACTIONS, st.sampled_from(["a.txt", "tables/b.txt"])), max_size=8))
def test_the_users_last_edit_of_each_file_survives_exactly_once(actions):
    with TemporaryDirectory() as name:
        directory, edits = Path(name), {}
        for index, (action, name) in enumerate(actions):
            if action == "edit":
                edits[name] = f"edit {index}"
                store.write_atomically(directory / name, edits[name])
            elif action == "corrupt the index":
                (directory / outputs.INDEX_FILE).write_text("{")
            else:
                with suppress(InputError):
                    outputs.write_outputs(
                        directory, {name: "output" if action == "write" else None}
                    )
            assert all(read_contents(directory).count(edit) == 1 for edit in edits.values())


def test_only_edited_and_legacy_files_are_copied(tmp_path, capsys):
    (tmp_path / "old.txt").write_text("legacy")
    with pytest.raises(InputError, match=r"old\.txt was not written by hglib"):
        outputs.write_outputs(tmp_path, {"a.txt": "1", "old.txt": "1"})
    assert read_contents(tmp_path) == ["legacy"]
    outputs.write_outputs(tmp_path, {"a.txt": "1", "old.txt": "1"}, legacy_names=["old.txt"])
    outputs.write_outputs(tmp_path, {"a.txt": "2", "old.txt": None})
    assert sorted(read_contents(tmp_path)) == ["2", "legacy"]
    assert capsys.readouterr().err.count("Kept a copy of old.txt") == 1


def test_concurrent_writers_keep_each_others_entries(tmp_path):
    names = [f"{index}.txt" for index in range(8)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda name: outputs.write_outputs(tmp_path, {name: name}), names))
    assert sorted(outputs.list_outputs(tmp_path)) == names
