"""A sheet's cells, in the forms that programs other than openpyxl write."""

import datetime
import zipfile

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

import jaxdial as jd
from jaxdial.tables import formats
from jaxdial.tables.table import RowLimit

PAIR = "<c><v>1</v></c><c><v>2</v></c>"


def written(path, rows, after=""):
    """A workbook with this markup for its rows, and the shared texts "plain" and "rich"."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    if "sharedStrings" not in parts["[Content_Types].xml"]:
        entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
            "</Types>", f"{entry}</Types>"
        )
    texts = "<si><t>plain</t></si><si><r><t>ri</t></r><r><t>ch</t></r></si>"
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{texts}</sst>'
    parts["xl/worksheets/sheet1.xml"] = (
        f'<worksheet xmlns="{SHEET_MAIN_NS}"><dimension ref="A1"/>'
        f"<sheetData>{rows}</sheetData>{after}</worksheet>"
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


def cells(path, **options):
    return {row.line: row.cells for row in formats.read(path, **options).rows}


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('<c t="s"><v>0</v></c>', "plain"),
        ('<c t="s"><v>1</v></c>', "rich"),
        ('<c t="inlineStr"><is><r><t>a </t></r><r><t>b</t></r></is></c>', "a b"),
        ('<c t="inlineStr"><is><t>東</t><rPh sb="0" eb="1"><t>ひがし</t></rPh></is></c>', "東"),
        ('<c t="inlineStr"><is><t>a_x000D_b _x005F_x000D_</t></is></c>', "a\rb _x000D_"),
        ('<c t="str"><v>_xD83D__xDE00_</v></c>', "\N{GRINNING FACE}"),
        ("<c><f>1+2</f><v>3</v></c>", "3"),
        ('<c t="str"><f>"a"</f><v>a</v></c>', "a"),
        ('<c t="str"><f>""</f><v/></c>', ""),
        ('<c t="e"><f>1/0</f><v>#DIV/0!</v></c>', "#DIV/0!"),
        ('<c t="b"><v>0</v></c>', "false"),
        ('<c t="d"><v>2024-01-31T09:30:00</v></c>', "2024-01-31 09:30"),
        ("<c><v>-12345678901234567890</v></c>", "-12345678901234567890"),
        ("<c><v>1.5E-2</v></c>", "0.015"),
    ],
)
def test_each_kind_of_cell_is_its_text(tmp_path, cell, text):
    rows = f"<row>{PAIR}<c><v>3</v></c></row><row>{PAIR}{cell}</row>"
    assert cells(written(tmp_path / "a.xlsx", rows))[2] == ("1", "2", text)


def test_cells_keep_their_places_and_merges_hold_in_the_first_rows_too(tmp_path):
    rows = (
        f'<row r="2">{PAIR}<c><v>3</v></c></row>'
        '<row r="5"><c r="B5"><v>4</v></c><c><v>5</v></c></row>'
        '<row><c r="A6"><v>6</v></c><c r="C6"><v>7</v></c></row>'
        f"<row>{PAIR}</row>"
    )
    path = written(tmp_path / "a.xlsx", rows, '<mergeCells><mergeCell ref="B5:B6"/></mergeCells>')
    head = {2: ("1", "2", "3"), 5: ("", "4", "5"), 6: ("6", "4", "7")}
    assert cells(path, limit=RowLimit(head=3)) == head
    assert cells(path) == head | {7: ("1", "2", "")}


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_dates_count_from_the_workbooks_own_epoch(tmp_path, epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch
    for _ in range(2):
        book.active.append([datetime.date(2024, 1, 31), datetime.timedelta(hours=26), 1e12])
    book.active["C2"].number_format = "yyyy-mm-dd"
    book.save(tmp_path / "a.xlsx")
    assert cells(tmp_path / "a.xlsx")[2] == ("2024-01-31", "1 day, 2:00:00", "#VALUE!")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('<c r="C2"><f t="shared" si="0"/></c>', "C2 is a formula that was never computed"),
        ("<c><v>1</c>", "not an intact"),
        ("<c><v>one</v></c>", "not an intact"),
        ('<c t="s"><v>2</v></c>', "not an intact"),
    ],
)
def test_a_cell_without_a_value_to_read_is_refused(tmp_path, cell, message):
    with pytest.raises(jd.UsageError, match=message):
        cells(written(tmp_path / "a.xlsx", f"<row>{PAIR}</row><row>{PAIR}{cell}</row>"))


def rewritten(path, change):
    """The workbook with each part as `change(name, text)` gives it, or without it for None."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: change(name, archive.read(name).decode()) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name in filter(parts.get, parts):
            archive.writestr(name, parts[name])
    return path


def as_strict(name, text):
    usual, strict = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
    text = text.replace(f"{usual}/spreadsheetml/2006/", f"{strict}/spreadsheetml/")
    return text.replace(f"{usual}/officeDocument/2006/", f"{strict}/officeDocument/")


def as_minimal(name, text):
    return None if any(part in name for part in ("styles", "theme", "docProps")) else text


@pytest.mark.parametrize("change", [as_strict, as_minimal])
def test_strict_and_minimal_workbooks_are_read(tmp_path, change):
    rows = f'<row><c t="s"><v>1</v></c><c s="0"><v>2.5</v></c></row><row>{PAIR}</row>'
    path = written(tmp_path / "a.xlsx", rows, '<mergeCells><mergeCell ref="A1:A2"/></mergeCells>')
    assert cells(rewritten(path, change)) == {1: ("rich", "2.5"), 2: ("rich", "2")}


@pytest.mark.parametrize("mask", ["00000", "00000;@", "[$-409]00000", "00000_ ;[Red]-0"])
def test_a_format_of_several_parts_keeps_its_zeros(tmp_path, mask):
    book = openpyxl.Workbook()
    for _ in range(2):
        book.active.append(["a", 1067])
    book.active["B2"].number_format = mask
    book.save(tmp_path / "a.xlsx")
    assert cells(rewritten(tmp_path / "a.xlsx", as_strict))[2] == ("a", "01067")


def test_a_far_cell_pads_no_row_and_too_many_are_refused(tmp_path):
    rows = f'<row>{PAIR}<c r="XFC1"><v>3</v></c><c r="XFD1" s="0"/></row><row>{PAIR}</row>'
    found = formats.read(written(tmp_path / "a.xlsx", rows))
    assert (found.numbers, found.rows[1].cells) == ([1, 2, 16_383], ("1", "2", ""))
    with pytest.raises(jd.UsageError, match="limit of 1,000 columns"):
        cells(written(tmp_path / "a.xlsx", f"<row>{PAIR * 501}</row>" * 2))
