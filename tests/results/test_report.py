import base64
import csv
import io
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from toys import QUICK, Drift, Relay

import jaxdial as jd
from jaxdial.cli import main
from jaxdial.results import report

STORED = Path(__file__).parents[1] / "storage/stored"
MARKUP = '<script>alert("$x_{")</script> {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def charts(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
        return [ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in sources]


def test_a_report_holds_the_table_curves_samples_and_settings(tmp_path):
    assert main(["report", str(STORED), "--out", str(tmp_path / "page.html")]) == 0
    page, results = Page(tmp_path / "page.html"), jd.load(STORED)
    row, interval = results.summary().iloc[1], results.intervals().iloc[1]
    assert f"{row.success:.3f} ± {row.success_se:.3f}" in page.texts
    assert f"{interval.iqm:.3f} [{interval.iqm_low:.3f}, {interval.iqm_high:.3f}]" in page.texts
    curves = [name for name in results.table if name.startswith("train_")]
    titles = [attributes["alt"] for tag, attributes in page.tags if tag == "img"]
    assert len(page.charts()) == 1 + len(results.metric_names) + len(curves)
    assert titles[1 + len(results.metric_names)] == "Learning curves of train_loss"
    assert not any("Against" in text for text in page.texts)  # Its settings are two tasks.
    assert jd.transcript(results[2].env, results[2].policy, episode=1) in page.texts
    assert page.texts[page.texts.index("net.hidden") + 1] == "[16]"
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in page.tags}


def test_a_report_compares_each_learner_with_the_first(tmp_path):
    results = jd.sweep({"old": Drift(), "new": Drift(1.01, 2.0)}, seeds=3, **QUICK)
    results.report(tmp_path / "page.html")
    texts = Page(tmp_path / "page.html").texts
    old, new = results.final.distance.to_numpy().reshape(2, 3)
    value, low, high = results.where(name="new").difference(results.where(name="old"))
    assert value == pytest.approx(new.mean() - old.mean()) and abs(value) > 1
    assert "Against old" in texts and f"{value:+.2f} [{low:+.2f}, {high:+.2f}]" in texts


def test_a_wide_table_is_cut_into_narrow_ones_that_lose_no_cell():
    rows = [
        [f"{'long name ' * (column % 3)}{column}/{row}" for column in range(30)] for row in "ab"
    ]
    parts = report._fitted(rows, [rows[0][0]])
    assert all(len("   ".join(row)) <= report.WIDTH for part in parts for row in part)
    assert [cell for part in parts for cell in part[1][1:]] == rows[1][1:]
    assert {part[1][0] for part in parts} == {rows[1][0]}
    first, *_ = report._fitted(rows, rows[0][:9])
    assert first[1][0] == ", ".join(
        f"{name}={cell}" for name, cell in [*zip(*rows, strict=True)][:9]
    )


def test_markup_stays_text_and_trouble_is_shown(tmp_path):
    with pytest.warns(UserWarning, match="diverged|overflow"):
        learners = {MARKUP: Relay(), "plain": Relay(rate=1e38)}
        jd.sweep(learners, seeds=2, out=tmp_path / "<b>", **QUICK)
    assert main(["report", str(tmp_path / "<b>")]) == 0
    page = Page(tmp_path / "<b>/report.html")
    assert MARKUP in page.texts and "<b>" in page.texts and "Stage walk" in page.texts
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert not [part for chart in page.charts() for part in chart.iter() if "script" in part.tag]
    text = "".join(page.texts)
    assert "Diverged runs: 2, 3." in text and "No samples: " in text


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_unfinished_sweep_has_a_report_that_says_so(tmp_path, is_saved):
    with pytest.raises(ZeroDivisionError):
        jd.train(Drift(), out=tmp_path, callback=lambda row: 1 / 0, **QUICK)
    if not is_saved:  # as when it is killed before its first checkpoint
        shutil.rmtree(tmp_path / "checkpoints")
    jd.load(tmp_path).report(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert "is not finished" in "".join(page.texts)
    assert len(page.charts()) == 2 * is_saved


def test_a_half_extended_sweep_never_pools_two_budgets(tmp_path):
    def stop(row):
        if row["final"]:
            raise KeyboardInterrupt

    options = {"seeds": 3, "out": tmp_path, "workers": 1, **QUICK}
    jd.sweep(Drift(), budget=10, **options)
    with pytest.raises(KeyboardInterrupt):
        jd.sweep(Drift(), budget=20, callback=stop, **options)
    results = jd.load(tmp_path)
    assert results.summary()[["updates", "seeds"]].to_numpy().tolist() == [[20, 1]]
    results.report(tmp_path / "page.html")
    assert "not finished" in "".join(Page(tmp_path / "page.html").texts)


@pytest.fixture(scope="module")
def run():
    return jd.train(Relay(rate=-500.0), **QUICK)


@given(st.text(st.sampled_from("=+-@\t\r\n \"',;a1(é"), min_size=1))
@example("=1+1")
def test_no_cell_becomes_a_formula_and_no_text_is_lost(run, text):
    run.settings.clear()
    run.settings.update({"name": text, f"{text}!": -1.5})
    files = jd.Results([run])._csv_files()
    assert len(files) == 4
    for content in files.values():
        header, *rows = csv.reader(io.StringIO(content, newline=""))
        name, place = rows[0][header.index("name")], header.index("name") + 1
        assert name in (text, f"'{text}") and rows[0][place] == "-1.5"
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in (name, header[place]))


def test_to_csv_writes_the_files_of_a_run_folder(tmp_path):
    results = jd.sweep({"=cmd": Drift()}, out=tmp_path / "runs", **QUICK)
    results.to_csv(tmp_path / "tables")
    written = {file.name: file.read_text() for file in (tmp_path / "tables").iterdir()}
    assert written == {file.name: file.read_text() for file in tmp_path.glob("runs/*.csv")}
    assert '"\'=cmd"' in written["summary.csv"]


def files_under(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_report_replaces_only_a_report(tmp_path, capsys):
    results = jd.sweep(Drift(), out=tmp_path / "z", **QUICK)
    (tmp_path / "mine.csv").write_text("a,b")
    (tmp_path / "mine.html").write_text("<!doctype html><title>On jaxdial</title>")
    (tmp_path / "empty").touch()
    (tmp_path / "link.html").symlink_to("mine.csv")
    (tmp_path / "z/report.html").write_text("notes")
    (tmp_path / "page.html.new").write_text("a draft")
    before = files_under(tmp_path)
    for name in ("mine.csv", "mine.html", "empty", "link.html", "z/manifest.json", "z", "no/x"):
        assert main(["report", str(tmp_path / "z"), "--out", str(tmp_path / name)]) == 2
    assert main(["report", str(tmp_path / "z")]) == 2
    assert "is not a jaxdial report" in capsys.readouterr().err
    assert files_under(tmp_path) == before
    for title in ("first", "second"):
        results.report(tmp_path / "page.html", title)
    after = files_under(tmp_path)
    assert b"<h1>second</h1>" in after.pop(tmp_path / "page.html") and after == before


@pytest.mark.parametrize("kind", ["png", "pdf", "svg"])
def test_a_speed_plot_replaces_only_a_speed_plot(tmp_path, monkeypatch, kind):
    row = {"benchmark": "b", "width": 1, "per_second": 2, "slowest": 1, "fastest": 3, "unit": "x"}
    rows = [row | {"batch": batch} for batch in (1, 2)]
    monkeypatch.setattr("jaxdial.bench.suite.run", lambda *_: rows)
    file = tmp_path / f"speed.{kind}"
    command = ["bench", "zodiac:rule", "--batches", "1", "2", "--json", "--plot", str(file)]
    assert main(command) == main(command) == 0
    file.write_bytes(b"a photograph")
    assert main(command) == 2 and file.read_bytes() == b"a photograph"


def test_to_csv_writes_all_files_or_none(run, tmp_path, monkeypatch):
    results = jd.Results([run])
    (tmp_path / "summary.csv").write_text("mine")
    before = files_under(tmp_path)
    with pytest.raises(jd.UsageError, match="overwrite=True"):
        results.to_csv(tmp_path)
    (tmp_path / "stages.csv").mkdir()
    with pytest.raises(jd.UsageError, match="is a folder"):
        results.to_csv(tmp_path, overwrite=True)
    monkeypatch.setattr(results, "_csv_files", lambda: {"summary.csv": "new", "final.csv": None})
    with pytest.raises(AttributeError):
        results.to_csv(tmp_path, overwrite=True)
    assert files_under(tmp_path) == before


def test_a_report_of_joined_runs_keeps_their_settings_apart(tmp_path):
    runs = [jd.sweep(Drift(rate=rate), seeds=2, **QUICK) for rate in (1.5, 7.5)]
    jd.Results([runs[0][0], *runs[1], runs[0][1], runs[0][1]]).report(tmp_path / "page.html")
    texts = Page(tmp_path / "page.html").texts
    assert "Settings: 2. Runs: 4. Finished: 4. Diverged: 0." in texts
    assert texts.count("1.5") == texts.count("7.5") == 3  # the summary, intervals and settings


def test_an_address_is_not_taken_for_a_local_path(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jd.UsageError):
        jd.Results([run]).to_csv("gs://bucket/tables")
    assert main(["bench", "zodiac:rule", "--trace", "gs://bucket/trace"]) == 2
    assert not list(tmp_path.iterdir())
