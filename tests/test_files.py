"""Files in the shapes that people bring. The rows in inputs/ are model-written."""

import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from labelwright import Task
from labelwright.errors import DataError
from labelwright.tasks.task import DataWarning

INPUTS = Path(__file__).parent / "inputs"
TEXTS = ["See you at noon", "Win a cruise, reply YES, now", "Bring the ladder", "Free tokens today", "Bus is late"]
SIX = list(zip([*TEXTS, "Claim your voucher"], ["ham", "spam"] * 3, strict=True))
TWO, TWO_CSV = [("a", "x"), ("b", "y")], b"text,label\na,x\nb,y\n"


def pairs(path, **options):
    return [(row.text, row.label) for row in Task.from_file(path, **options).examples]


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["doccano.jsonl", "cats.jsonl", "label_studio.json", "fasttext.txt"])
def test_annotation_tools_exports(name):
    assert pairs(INPUTS / name) == SIX


def test_label_studio_rows_that_were_skipped_or_disputed(file):
    def task(text, *choices, **more):
        return {
            "data": {"text": text},
            "annotations": [{"result": [{"value": {"choices": [c]}}], **more} for c in choices],
        }

    tasks = [task("a", "x", "x"), task("b", "y"), task("c"), task("d", "x", was_cancelled=True)]
    with pytest.warns(DataWarning, match="no label: row 3, 4"):
        assert pairs(file("a.json", json.dumps(tasks))) == TWO
    with pytest.raises(DataError, match="row 5: a row must have one label, got x, y"):
        pairs(file("a.json", json.dumps([*tasks, task("e", "x", "y")])))


def test_quotation_marks_in_tsv(file):
    assert pairs(INPUTS / "quoted_start.tsv") == [*SIX, ('"Soon" is what he said', "ham")]
    with pytest.raises(DataError, match="opens a cell in row 8"):
        pairs(INPUTS / "swallowed.tsv")
    quoted = 'label\ttext\nx\t"One\nand ""two"""\ny\t"a\tb"\n'
    assert pairs(file("a.tsv", quoted)) == [('One\nand "two"', "x"), ("a\tb", "y")]
    with pytest.raises(DataError, match="quotation mark after row 3"):
        pairs(file("a.tsv", quoted + 'x\t"cut sh'))


def test_a_text_that_spills_into_spare_columns(file):
    with pytest.warns(DataWarning, match="cut short.*row 8"):
        assert len(pairs(INPUTS / "spare_columns.csv", text="v2", label="v1", encoding="cp1252")) == 7
    with pytest.raises(DataError, match="row 2 has 3 cells"):  # here the spill would be read as the label
        pairs(file("a.csv", "text,label,,\nhello, world,x,\nb,y,,"))


def test_no_header(file):
    assert pairs(INPUTS / "no_header.tsv", header=False, text=2, label=1) == SIX
    assert pairs(file("a.csv", '"a; b, c",x\nb,y'), header=False, text=1, label=2) == [("a; b, c", "x"), ("b", "y")]
    with pytest.raises(DataError, match="header seems to be missing"):
        pairs(INPUTS / "no_header.tsv")


def test_a_blank_heading_is_not_a_missing_header(file):
    with pytest.raises(DataError, match=r"Its columns are: 'body', 'kind'$"):
        pairs(file("a.csv", ",body,kind\n0,a,x\n1,b,x\n"))


def test_a_stray_full_stop_on_a_label_is_reported(file):
    with pytest.warns(DataWarning, match=r"full stop.*'x' and 'X\.'"):
        pairs(file("a.csv", TWO_CSV + b"c,X."))


def test_cells_that_look_like_lists(file):
    with pytest.raises(DataError, match=r"look like lists \('ham,spam' in row 8"):
        pairs(INPUTS / "multi.csv")
    for labels, message in [(["x; y", "y; x"], "look like lists"), (["['x']", "['x', 'y']"], "must have one label")]:
        with pytest.raises(DataError, match=message):
            Task.from_frame(pd.DataFrame({"text": ["a", "b"], "label": labels}))
    ordinary = ["Food", "Food, drink", "Sun, sea, sand"]
    assert Task.from_frame(pd.DataFrame({"text": list("abc"), "label": ordinary})).labels == ordinary


def test_files_joined_end_to_end(file):
    with pytest.warns(DataWarning, match="repeating the header: row 3"):
        assert pairs(file("a.csv", "\ufefftext,label\na,x\n\ufefftext,label\nb,y\n")) == TWO


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, library, file):
    assert pairs(file(f"a.csv.{suffix}", library.compress(TWO_CSV))) == TWO
    with pytest.raises(DataError, match="cannot read"):
        pairs(file(f"a.csv.{suffix}", library.compress(TWO_CSV)[:-9]))


def test_a_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/rows.csv", TWO_CSV)
        archive.writestr("__MACOSX/data/._rows.csv", "")
    assert pairs(tmp_path / "a.zip") == TWO
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("more.csv", TWO_CSV)
    with pytest.raises(DataError, match="holds 2 files"):
        pairs(tmp_path / "a.zip")


def test_a_choice_of_sheet(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for name, rows in {"May": TWO, "June": SIX, "Sums": [("a", "=1+1")]}.items():
        sheet = book.create_sheet(name)
        for row in [("text", "label"), *rows]:
            sheet.append(row)
    book.save(path)
    with pytest.warns(DataWarning, match="only the sheet 'May' is read, and not 'June'"):
        assert pairs(path) == TWO
    assert pairs(path, sheet="june") == SIX
    assert pairs(path, sheet="May", header=False, text=1, label=2) == [("text", "label"), *TWO]
    for sheet, message in [("July", "Its sheets are: Sheet, May"), ("Sums", "row 2: 'label' is a formula with no")]:
        with pytest.raises(DataError, match=message):
            pairs(path, sheet=sheet)
