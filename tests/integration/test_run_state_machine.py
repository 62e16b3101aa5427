"""Random changes, stray files and interruptions lose no work, and end where a fresh run does."""

import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path
from unittest import mock

import pandas as pd
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import hglib as hg
from hglib.extract import simulated

JUDGE = """
from pathlib import Path
def is_error(record):
    with Path({log!r}).open("a") as log:
        print(record["question"], record["text"], file=log)
    return record["answer"] != "B"
"""
# Any four questions overlap the first five; wholly different prompts would be refused.
CHANGES = st.one_of(
    st.fixed_dictionaries({name: values})
    for name, values in {
        "numbers": st.lists(st.integers(0, 7), min_size=4, unique=True),
        "samples": st.integers(0, 2),
        "depths": st.sampled_from([[0.7], [0.3], [0.3, 0.7], [0.9, 0.3]]),
        "positions": st.sampled_from([[], ["last"], ["prompt", "mean"]]),
        "limit": st.sampled_from([None, 4, 6]),
        "batch_size": st.integers(2, 5),
        "p_true": st.booleans(),
        "ask_again": st.booleans(),
    }.items()
)
STRAY_NAMES = ["notes.txt", "shards/notes.txt", "shards/00090.parquet", "extras/p_true/my.csv"]


class Interrupted(Exception):
    pass


class RunMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.directory, self.judge_log = self.root / "run", self.root / "judge.log"
        (self.root / "judge.py").write_text(JUDGE.format(log=str(self.judge_log)))
        self.arm = {"numbers": [0, 1, 2, 3, 4], "samples": 1, "batch_size": 2, "depths": [0.7]}
        self.user_files, self.edits = {}, []
        self.generated, self.computed_states, self.redundant_replays = Counter(), set(), []

    def collect(self, directory):
        arm = dict(self.arm)
        questions = pd.DataFrame(
            {"id": f"q{number}", "question": f"Why {number}?", "options": [*"wxyz"], "key": "A"}
            for number in arm.pop("numbers")
        )
        judge = f"{self.root}/judge.py:is_error"
        return hg.collect(
            directory, model="simulated/a", task="choice", questions=questions, judge=judge, **arm
        )

    def collect_and_count(self, batch_limit=None):
        generate, batch_count = simulated.generate_responses, 0

        def generate_and_count(config, requests, watch):
            nonlocal batch_count
            if batch_count == batch_limit:
                raise Interrupted
            batch_count += 1
            for request in requests:
                self.count_request(request, config)
            return generate(config, requests, watch)

        with mock.patch.object(simulated, "generate_responses", generate_and_count):
            return self.collect(self.directory)

    def count_request(self, request, config):
        states = {(request.prompt, *pair) for pair in product(config.positions, config.depths)}
        if not any(response.verbatim for response in request.supplied):
            samples = request.get_sample_indices(config)
            self.generated.update((request.prompt, sample) for sample in samples)
            return
        replayed = {(*state, len(request.supplied)) for state in states}
        if replayed <= self.computed_states:
            self.redundant_replays.append(request.id)
        self.computed_states |= replayed

    @initialize()
    def collect_first_run(self):
        self.collect_and_count()

    @rule(change=CHANGES)
    def change_settings(self, change):
        self.arm |= change
        self.collect_and_count()

    @rule(change=CHANGES, batch_limit=st.integers(0, 2))
    def change_settings_and_interrupt(self, change, batch_limit):
        self.arm |= change
        with suppress(Interrupted):
            self.collect_and_count(batch_limit)

    @rule(name=st.sampled_from(STRAY_NAMES))
    def add_stray_file(self, name):
        path = self.directory / name
        if path.parent.exists() and not path.exists():
            path.write_text(name)
            self.user_files[path] = name

    @rule()
    def edit_generations(self):
        path = self.directory / "generations.parquet"
        pd.read_parquet(path).assign(note=len(self.edits)).to_parquet(path)
        self.edits.append(path.read_bytes())
        self.collect_and_count()

    @invariant()
    def check_that_user_files_survive(self):
        assert {path: path.read_text() for path in self.user_files} == self.user_files
        copies = {path.read_bytes() for path in self.directory.rglob("generations.parquet")}
        assert copies.issuperset(self.edits)

    @invariant()
    def check_that_nothing_is_computed_twice(self):
        assert max(self.generated.values()) == 1 and not self.redundant_replays
        assert max(Counter(self.judge_log.read_text().splitlines()).values()) == 1

    def teardown(self):
        run = self.collect_and_count()
        self.check_that_nothing_is_computed_twice()
        fresh = self.collect(self.root / "fresh")
        tables = (each.generations.drop(columns="mention_rows").to_json() for each in (run, fresh))
        assert len(set(tables)) == 1
        for depth, position in product(fresh.depths, fresh.positions):
            assert (run.states(depth, position) == fresh.states(depth, position)).all()
        shutil.rmtree(self.root)


TestRunMachine = RunMachine.TestCase
TestRunMachine.settings = settings(max_examples=6, stateful_step_count=8, phases=[Phase.generate])
