import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from toys import QUICK, Drift

import jaxdial as jd
from jaxdial.cli import main

RELEASED = Path(__file__).parents[1] / "storage/released"
NAMES = ["[a] 50% & $x_1^2$ #3", "* \\input{x} ~ <b>|\n\n-- é", '(a) "b" !` c']


@pytest.fixture(scope="module")
def results():
    learners = {name: Drift(noise=0.0, rate=-600.0 * place) for place, name in enumerate(NAMES)}
    return jd.sweep(learners, {"size": [3]}, budget=2, **QUICK)


def body(text):
    return text.partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()


def test_text_stays_text(results):
    assert body(results.to_latex()) == [
        r"{[}a] 50\% \& \$x\_1\textasciicircum{}2\$ \#3 & $0.000$ \\",
        r"{*} \textbackslash{}input\{x\} \textasciitilde{} \textless{}b\textgreater{}\textbar{} "
        r"-{}- é & $-1{,}200$ \\",
        r"{(}a) \texttt{\char34}b\texttt{\char34} !\textasciigrave{} c & $-2{,}400$ \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_sets_the_tables(results, tmp_path):
    tables = results.to_latex() + results.to_latex(across="name") + results.to_latex(across="size")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + "\n" + tables
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_the_command_joins_folders_and_sets_tasks_side_by_side(capsys):
    folders = [str(RELEASED / name) for name in ("dqn", "gnn")]
    assert main(["report", *folders, "--latex", "--metrics", "success", "--across", "task"]) == 0
    text = capsys.readouterr().out
    rows = [jd.load(folder).summary().iloc[0] for folder in folders]
    first, second = (rf"${row.success:.3f} \pm {row.success_se:.3f}$" for row in rows)
    assert body(text) == [rf"0.003 & {first} & -- \\", rf"0.005 & -- & {second} \\"]
    assert r"\multicolumn{1}{c}{zodiac}" in text
    assert main(["report", *folders]) == 2 and "needs --out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10**-3.5, 0.1 + 0.2, 1e-3], ["0.000316", "0.3", "0.001"]),
        ([0.12345678, 0.12348765], ["0.12346", "0.12349"]),
        ([1 - 10**-3.5, 0.9995 - 1], ["0.9997", "-0.0005"]),
    ],
)
def test_a_legend_rounds_as_far_as_its_numbers_stay_apart(results, values, expected):
    runs = [dataclasses.replace(results[0], settings={"rate": value}) for value in values]
    legend = jd.Results(runs).plot(ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == expected
