"""Which response each row of a `signals` file belongs to.

A row names an id and a sample, but ids may be row numbers, and a file may be another model's. So a
run records the content of the response that each row was first joined to, and keeps it there.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hglib import store
from hglib.errors import CorruptFileError, InputError
from hglib.features.array_cache import compute_key
from hglib.labels.labeled_run import LabeledRun

HISTORY_PATH = Path("extras/signals.joins.json")
TEXT_REMEDY = "give the current ids, and each response's `text` in a column of that name"

RowId = tuple[str, int]  # the prompt's id, and the sample index


class ScoreRow(NamedTuple):
    scores: dict[str, float]
    text: str | None  # of the response that it claims to score


class Join(NamedTuple):
    scores: dict[str, float]
    response_key: str
    prompt_key: str


def join_scores(run: LabeledRun, rows: dict[RowId, ScoreRow]) -> dict[RowId, dict[str, float]]:
    """Return the scores by their responses' current ids, and record the join in the run."""
    responses, history = _identify_responses(run), _read_history(run.folder)
    ids_by_key = {join.response_key: row_id for row_id, join in responses.items()}
    joins = {
        row_id: responses[row_id]._replace(scores=row.scores)
        for row_id, row in rows.items()
        if row_id in responses
    }
    unchanged = {
        row_id: history[row_id]._replace(scores=row.scores)
        for row_id, row in rows.items()
        if row_id in history and _have_equal_scores(row.scores, history[row_id].scores)
    }
    text_mismatch = _find_text_mismatch(run, rows, joins, ids_by_key)
    is_verified = not text_mismatch and all(row.text is not None for row in rows.values())

    if unchanged and len(unchanged) == len(rows.keys() & history.keys()):  # the same file
        candidate = joins | unchanged
        if not (problem := _find_conflict(candidate, responses, ids_by_key)):
            joins = candidate
        elif not is_verified:
            raise InputError(problem)
    elif not is_verified:
        _check_renumbering(joins, history)
    if text_mismatch := _find_text_mismatch(run, rows, joins, ids_by_key):
        raise InputError(text_mismatch)
    if not is_verified and joins.keys() - unchanged.keys():
        _check_other_runs(run, joins, ids_by_key)
    _write_history(run, joins)
    return {
        ids_by_key[join.response_key]: join.scores
        for join in joins.values()
        if join.response_key in ids_by_key
    }


def _identify_responses(run: LabeledRun) -> dict[RowId, Join]:
    """Equal responses to one prompt are told apart by their order."""
    responses, counts = {}, Counter[tuple[str, str]]()
    columns = run.generations[["id", "sample", "prompt", "text"]]
    for name, sample, prompt, text in columns.itertuples(index=False):
        counts[prompt, text] += 1
        response_key = compute_key(prompt, text, counts[prompt, text])
        responses[name, sample] = Join({}, response_key, compute_key(prompt))
    return responses


def _have_equal_scores(first: dict[str, float], second: dict[str, float]) -> bool:
    """Compare the columns that both have, so that adding one does not make another file."""
    names = first.keys() & second.keys()
    return bool(names) and all(first[name] == second[name] for name in names)


def _find_text_mismatch(
    run: LabeledRun,
    rows: dict[RowId, ScoreRow],
    joins: dict[RowId, Join],
    ids_by_key: dict[str, RowId],
) -> str | None:
    texts = run.generations.set_index(["id", "sample"])["text"].to_dict()
    for row_id, join in joins.items():
        expected, actual = rows[row_id].text, texts.get(ids_by_key.get(join.response_key))
        if expected is not None and actual is not None and expected.split() != actual.split():
            return f"{_describe(row_id)} has the text {expected[:80]!r}, not {actual[:80]!r}"
    return None


def _find_conflict(
    joins: dict[RowId, Join], responses: dict[RowId, Join], ids_by_key: dict[str, RowId]
) -> str | None:
    """Return why the rows cannot stay with the responses that they were first joined to."""
    key_counts = Counter(join.response_key for join in joins.values())
    for row_id, join in joins.items():
        if key_counts[join.response_key] > 1:
            return f"ids have moved, and {_describe(row_id)} repeats a response; {TEXT_REMEDY}"
        is_replaced = row_id in responses and responses[row_id].response_key not in key_counts
        if is_replaced and join.response_key not in ids_by_key:
            return (
                f"{_describe(row_id)} was first joined to another response, such as another "
                f"model's; score this run's responses, or {TEXT_REMEDY}"
            )
    return None


def _check_renumbering(joins: dict[RowId, Join], history: dict[RowId, Join]) -> None:
    """After ids have moved, an edited file may use either numbering. Its scores must show which."""
    have_moved = any(
        row_id in history and history[row_id].prompt_key != join.prompt_key
        for row_id, join in joins.items()
    )
    previous = {join.response_key: join.scores for join in history.values()}
    for join in joins.values() if have_moved else ():
        if not _have_equal_scores(join.scores, previous.get(join.response_key, join.scores)):
            raise InputError(f"both the file and the questions' ids have changed; {TEXT_REMEDY}")


def _check_other_runs(
    run: LabeledRun, joins: dict[RowId, Join], ids_by_key: dict[str, RowId]
) -> None:
    """Refuse rows that a neighbouring run has joined to other responses to the same prompts."""
    for directory in _list_neighbors(run.folder.resolve()):
        try:
            other = _read_history(directory)
        except CorruptFileError, InputError, OSError:
            continue
        shared = [row_id for row_id in joins if row_id in other]
        if all(_have_equal_scores(joins[i].scores, other[i].scores) for i in shared) and any(
            other[i].prompt_key == joins[i].prompt_key and other[i].response_key not in ids_by_key
            for i in shared
        ):
            raise InputError(
                f"it was joined to other responses in {directory}; score this run's responses, "
                f"or {TEXT_REMEDY}"
            )


def _list_neighbors(directory: Path) -> Iterator[Path]:
    """Yield the other runs of a study, whose directories are `runs/*/*`, or of a directory."""
    is_in_study = directory.parent.parent.name == "runs"
    paths = directory.parent.parent.glob("*/*/") if is_in_study else directory.parent.glob("*/")
    return (path for path in sorted(paths) if path != directory)


def _describe(row_id: RowId) -> str:
    return f"the row with the id {row_id[0]!r} and the sample {row_id[1]}"


def _read_history(directory: Path) -> dict[RowId, Join]:
    if not (path := directory / HISTORY_PATH).is_file():
        return {}
    try:
        return {(name, sample): Join(*join) for name, sample, join in store.read_json(path)["rows"]}
    except CorruptFileError as error:
        raise CorruptFileError(f"{error}; delete it to join the rows by their ids") from None


def _write_history(run: LabeledRun, joins: dict[RowId, Join]) -> None:
    rows = [[*row_id, join] for row_id, join in joins.items()]
    store.write_json(run.folder / HISTORY_PATH, {"rows": rows})
