import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from hglib.report.notebook_page import ExecutedNotebook, render_page


def test_a_page_has_no_progress_bar_absolute_path_or_traceback(tmp_path):
    chunks = ["before\r\n", "\rblocks: 1/6", "\rblocks: 2/6\r     ", "\rafter\n", "\rfolds: 1/5"]
    outputs = [new_output("stream", name="stdout", text=chunk) for chunk in chunks]
    outputs.append(
        new_output("error", ename="NotEstimable", evalue="one class", traceback=["x.py"])
    )
    cells = [
        new_markdown_cell("An Exception", metadata={"tags": ["papermill-error-cell-tag"]}),
        new_code_cell('study = "/home/me/out"', metadata={"tags": ["injected-parameters"]}),
        new_code_cell("fit()", outputs=outputs),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "a.ipynb")
    page = render_page(ExecutedNotebook(tmp_path / "a.ipynb", "arm"), [], tmp_path)
    assert "<pre>before\nafter\n</pre>" in page and "Not estimable: one class" in page
    assert not any(text in page for text in ("blocks:", "folds:", "/home/me", "Exception", "x.py"))
