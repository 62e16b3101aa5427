import ast

import nbformat
import pytest

from hglib.study import plan
from hglib.study.study_file import PRESETS, load_study_source


@pytest.mark.parametrize("study", [*PRESETS, plan.PACKAGE / "study/starter.toml"], ids=str)
def test_shipped_studies_pass_only_declared_parameters(study):
    config = load_study_source(study).config.replace(notebooks=None)
    plan.check_parameters(config)
    assert sum(step.is_main for step in plan.build_plan(config)) == len(config.arms)


def test_notebooks_have_parameters_first_no_outputs_and_only_top_level_imports():
    paths = sorted(plan.NOTEBOOKS.glob("*.ipynb"))
    assert [int(path.name[:2]) for path in paths] == list(range(len(paths)))
    for path in paths:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert cells[0].metadata.tags == ["parameters"]
        assert not any(cell.outputs for cell in cells)
        nodes = [node for cell in cells for node in ast.walk(ast.parse(cell.source))]
        imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
        assert [line for line in imports if "hglib" in line] == ["import hglib as hg"]
