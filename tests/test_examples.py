"""The notebooks and the manual's Python run as they stand, and what the manual names exists."""

import functools
import importlib
import itertools
import re
import textwrap
import tomllib
from pathlib import Path
from string import ascii_lowercase

import nbclient
import nbformat
import pytest

import jaxdial as jd

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=() if path.stem == "dqn" else pytest.mark.slow)
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
QUICK_PAGES = ("README", "planning")


def python_of(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return "\n".join(map(textwrap.dedent, blocks))


PAGES = [
    pytest.param(
        page,
        id=page.relative_to(ROOT).as_posix(),
        marks=() if page.stem in QUICK_PAGES else pytest.mark.slow,
    )
    for page in MANUAL
    if python_of(page)
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("text/html" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_can_be_read_without_running_it(path):
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.get("name") == "stderr" or "ename" in output for output in outputs)
    assert "pip install" in cells[0].source and path.stat().st_size < 500_000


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
    exec(compile(code, script, "exec"), {"__name__": "__main__"})
    if "SummaryWriter" in code:
        events = sorted(readers_folder.glob("boards/*/events.*"))
        assert [file.parent.name for file in events] == ["0", "1"]
        assert all(file.read_bytes().count(b"train_loss") > 5 for file in events)


def links():
    """The page, text, file and heading of each relative link."""
    for page in MANUAL:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        for text, path, heading in re.findall(r"\[([^\]]*)\]\(([^):#]*)#?([^):]*)\)", prose):
            yield page, text, (page.parent / path).resolve() if path else page, heading


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    found = list(links())
    broken = [
        (page.name, text)
        for page, text, file, heading in found
        if not file.exists() or (heading and heading not in anchors(file))
    ]
    assert found and not broken


def test_linked_source_files_define_the_names_given():
    named = [
        (text.strip("`"), file.relative_to(ROOT))
        for _, text, file, _ in links()
        if file.is_relative_to(ROOT / "jaxdial")
    ]
    assert ("DQN.loss", Path("jaxdial/learners/dqn.py")) in named
    for name, file in named:
        if name.endswith(".py"):
            assert file == Path("jaxdial", name)
        else:
            module = importlib.import_module(".".join(file.with_suffix("").parts))
            value = functools.reduce(getattr, name.split("."), module)
            if callable(value):  # not only imported
                assert value.__module__ == module.__name__, name


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/api/*.md"))
    assert set(jd.__all__) <= set(re.findall(r":: jaxdial\.(\w+)", pages))


def test_the_architecture_page_has_the_layers_that_are_enforced():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    page = (ROOT / "docs/reference/architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    modules = functools.partial(re.findall, r"\w+")
    assert list(map(modules, rows)) == list(map(modules, layers))
