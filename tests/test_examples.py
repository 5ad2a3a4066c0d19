"""The notebooks and the Python in the manual run as they stand."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=() if path.stem == "dqn" else pytest.mark.slow)
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]
SLOW_PAGES = [
    pytest.param(f"docs/{name}.md", marks=pytest.mark.slow)
    for name in ("chat", "gymnasium", "negotiation")
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("text/html" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/environments.md", "docs/planning.md", *SLOW_PAGES]
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), {"__name__": "__main__"})
