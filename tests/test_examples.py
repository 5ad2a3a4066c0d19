"""The notebooks and the Python in the manual run as they stand."""

import itertools
import re
import textwrap
from pathlib import Path
from string import ascii_lowercase

import nbclient
import nbformat
import pytest

import jaxdial as jd

ROOT = Path(__file__).parent.parent
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=() if path.stem == "dqn" else pytest.mark.slow)
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]
QUICK_PAGES = ("README", "environments", "planning")


def python_of(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return "\n".join(map(textwrap.dedent, blocks))


PAGES = [
    pytest.param(
        page,
        id=page.relative_to(ROOT).as_posix(),
        marks=() if page.stem in QUICK_PAGES else pytest.mark.slow,
    )
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if python_of(page)
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("text/html" in output.get("data", {}) for output in outputs)


@pytest.fixture
def readers_folder(page, tmp_path, monkeypatch):
    """The working folder, with what the page takes its reader to have."""
    monkeypatch.chdir(tmp_path)
    kinds = itertools.product(("north", "south", "centre"), (2, 3, 4), ("yes", "no"))
    rows = [
        f"inn {ascii_lowercase[number]},{area},{stars},{parking},01632 9601{number:02}"
        for number, (area, stars, parking) in enumerate(kinds)
    ]
    Path("hotels.csv").write_text("\n".join(["name,area,stars,parking,phone", *rows]))
    if 'load("runs/noise")' in python_of(page) and 'out="runs/noise"' not in python_of(page):
        grid = {"learning_rate": [3e-4, 1e-3], "env.off_topic_rate": [0.0, 0.4]}
        jd.sweep(jd.DQN(jd.make("zodiac")), grid, seeds=5, budget=300, out="runs/noise")
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_python_blocks_run(page, readers_folder):
    script = readers_folder / "page.py"  # a file, so that a failure shows its line
    script.write_text(code := python_of(page), "utf-8")
    exec(compile(code, script, "exec"), {"__name__": "__main__", "jd": jd})
    if "SummaryWriter" in code:
        events = sorted(readers_folder.glob("boards/*/events.*"))
        assert [file.parent.name for file in events] == ["0", "1"]
        assert all(file.read_bytes().count(b"train_loss") > 5 for file in events)
