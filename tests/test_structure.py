"""The package stays easy to read: its imports, its declared members and its docstrings."""

import ast
import dataclasses
import doctest
import graphlib
import inspect
import re
from pathlib import Path

import grimp
import jax
import jax.numpy as jnp
import pytest

import jaxdial as jd
from jaxdial import gym

ROOT = Path(__file__).parent.parent
PUBLIC = {name: getattr(jd, name) for name in jd.__all__ if name != "testing"}
PUBLIC |= {"check_env": jd.testing.check_env}
PUBLIC |= {name: getattr(gym, name) for name in ("DialogueEnv", "DialogueVectorEnv")}


def test_no_module_imports_itself_by_any_route():
    """Imports inside functions, and those for types alone, count too."""
    graph = grimp.build_graph("jaxdial", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def test_optional_members_are_declared_and_seldom_probed_for():
    nodes = (n for f in ROOT.glob("jaxdial/**/*.py") for n in ast.walk(ast.parse(f.read_bytes())))
    assert sum(isinstance(node, ast.Name) and node.id == "hasattr" for node in nodes) <= 10


def test_tests_import_nothing_from_the_experiments():
    pattern = re.compile(r"^\s*(from|import) experiments\b", re.MULTILINE)
    assert [f for f in ROOT.glob("tests/**/*.py") if pattern.search(f.read_text("utf-8"))] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_each_argument_and_gives_an_example(name):
    value = PUBLIC[name]
    text = value.__doc__
    assert ">>>" in text
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        names = [f.name for f in fields if f.repr and f.name not in ("parent", "name")]
    elif inspect.isfunction(value) or inspect.isfunction(vars(value).get("__init__")):
        is_protocol = getattr(value, "_is_protocol", False)
        function = value if inspect.isfunction(value) else value.__init__
        names = [] if is_protocol else [*inspect.signature(function).parameters.keys() - {"self"}]
    else:
        names = []
    assert [n for n in names if n[0] != "_" and not re.search(rf"\b{n}:|`{n}`", text)] == []


@pytest.mark.medium
@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        test.globs = {"jd": jd, "jax": jax, "jnp": jnp}
        runner.run(test)
    assert runner.failures == 0
