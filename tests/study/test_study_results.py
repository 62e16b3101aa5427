import hglib as hg
from hglib.runs.simulate import write_study
from hglib.study import commands


def test_a_joined_table_attributes_each_arms_own_sentences(tmp_path):
    commands.freeze(str(write_study(tmp_path, prompts=8)), tmp_path / "out", None)
    for task, count in [("recall", 3), ("choice", 5)]:
        table = hg.Table("mine", f"The gain. It has {count} records.", [{"Gain": 0.1}])
        hg.open_arm(tmp_path / "out", f"alpha/{task}", save=True).save("mine", table)
    [joined] = hg.open_study(tmp_path / "out").parts("mine")
    assert joined.caption == (
        "The gain. alpha, recall: It has 3 records. alpha, choice: It has 5 records."
    )
