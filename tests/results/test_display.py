from pathlib import Path
from xml.etree import ElementTree

from toys import QUICK, Drift

import jaxdial as jd
from jaxdial.results import format

MARKUP = '<script>alert("$x$")</script> & {{ 7 * 7 }}'


def cells(shown):
    page = ElementTree.fromstring(shown._repr_html_())
    assert not page.findall(".//script")
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_results_and_runs_show_their_final_figures():
    results = jd.load(Path(__file__).parents[1] / "storage/stored")
    header, *rows = cells(results)
    expected = [
        f"{row.success:.3f} ± {row.success_se:.3f}" for row in results.summary().itertuples()
    ]
    assert [row[header.index("success")] for row in rows] == expected
    header, row = cells(results[1])
    assert row[header.index("reward")].startswith(f"{results[1].metrics['reward']:.2f} ±")
    unfinished = results[0].with_metrics({})
    assert cells(unfinished) == cells(jd.Results([unfinished])) == []


def test_names_stay_text_and_a_long_table_is_cut(monkeypatch):
    monkeypatch.setattr(format, "MOST_ROWS", 2)
    results = jd.sweep({MARKUP: Drift()}, {"rate": [1, 2, 3]}, budget=1, **QUICK)
    assert [row[0] for row in cells(results)] == ["name", MARKUP, MARKUP]
    assert "1 more settings" in results._repr_html_()
    assert cells(results[0])[1][0] == MARKUP
