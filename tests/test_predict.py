"""What `labelwright predict` does to users' files and to work that was paid for."""

import codecs
import csv
import gzip
import json
import shutil
import threading
import zipfile
from pathlib import Path

import dspy
import openpyxl
import pandas as pd
import pytest
from conftest import ROOT, model_flags
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from server import Error
from world import LABELS, Nowhere

from labelwright import Classifier
from labelwright.cli.main import main
from labelwright.cli.model_options import Model

OUT = Path("in.labelled.csv")


@pytest.fixture
def predict(cli, server, program, tmp_path, monkeypatch):
    """Runs the command. The model answers with a row's first word, and refuses a row that says "long"."""
    monkeypatch.chdir(tmp_path)
    program.save("saved.json")
    server.script = lambda seen: Error(400, "too long") if "long" in seen.row else seen.row.split()[0]
    return lambda *more, file="in.csv": cli("predict", "saved.json", file, *more, *model_flags(server))


def write(*texts):
    Path("in.csv").write_text("id,text\n" + "".join(f"{number},{text}\n" for number, text in enumerate(texts)))


def foods(count, day=0):
    return [f"food {day} {number}" for number in range(count)]


def read(path=OUT):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def files():
    return {path.name for path in Path().iterdir()} - {"saved.json", "in.csv"}


@pytest.mark.parametrize("end", ["cap", "no credit", "unreadable", "failed"])
def test_an_unfinished_run_leaves_finished_files_alone(end, predict, server):
    write("spa", *foods(3))
    assert predict("--review", "check.csv")[0] == 0
    before = OUT.read_bytes(), Path("check.csv").read_bytes()
    write(*{"unreadable": ["spa 1", "spa 2", "food"], "failed": ["food", "long 1", "long 2"]}.get(end, foods(6, day=1)))
    server.fault = lambda seen: Error(402) if end == "no credit" and server.calls > 6 else None
    code = predict("--review", "check.csv", "--threads", 1, "--max-calls", 2 if end == "cap" else 99)[0]
    assert code == (1 if end == "no credit" else 3)
    assert (OUT.read_bytes(), Path("check.csv").read_bytes()) == before


def test_rows_past_a_cap_are_not_failures_and_the_cap_covers_the_whole_job(predict, server):
    write(*foods(9))
    code, output, errors = predict("--max-calls", 4)
    assert code == 3 and "0 failed, 5 not reached" in output and "calls=4" in errors and not OUT.exists()
    assert sum(row["predicted_label"] == "food" for row in read("in.labelled.unfinished.csv")) == 4
    assert predict("--max-calls", 4)[0] == 3 and server.calls == 4
    assert predict("--max-calls", 9)[0] == 0 and server.calls == 9 and files() == {OUT.name}


@pytest.mark.parametrize("odd", ["", "long"])
def test_a_daily_job_has_its_whole_cap_every_day(odd, predict):
    for day in range(3):
        write(*foods(10, day), odd)
        assert predict("--max-calls", 15, "--threads", 1)[0] == 0
        assert [row["predicted_label"] for row in read()] == ["food"] * 10 + [""]
        assert len(list(Path().glob("*.run/*"))) == (1 if odd else 0)


def test_yesterdays_stop_does_not_use_todays_cap(predict):
    write(*foods(9))
    assert predict("--max-calls", 5)[0] == 3
    write(*foods(5, day=1))
    assert predict("--max-calls", 5)[0] == 0 and files() == {OUT.name}


def test_only_failed_or_changed_rows_are_paid_for_again(predict, server):
    for last, calls in [("long", 6), ("long", 7), ("long too", 8), ("boat", 9)]:
        write(*foods(5), last)
        assert predict("--threads", 1, "--max-calls", 6)[0] == 0 and server.calls == calls
    assert files() == {OUT.name}


def test_a_run_folder_of_the_last_release_goes_on(predict, server, monkeypatch):
    """It holds the replies to the first four rows."""
    shutil.copytree(ROOT / "tests/released/predict-1", "in.labelled.csv.run")
    monkeypatch.setattr(Model, "lm", lambda _: dspy.LM("openai/gpt-4o-mini", engine=Nowhere(server), cache=False))
    write(*foods(9))
    assert predict()[0] == 0 and server.calls == 5 and files() == {OUT.name}


@pytest.mark.parametrize("second", [["-o", OUT], ["-o", "other.csv", "--review", OUT]])
def test_a_second_run_to_one_output_is_refused(second, predict, server):
    write(*foods(3))
    Classifier(LABELS, "Another prompt.").save("other.json")
    ends, once = [], threading.Lock()

    def intrude(seen):
        if once.acquire(blocking=False):
            with pytest.raises(SystemExit) as end:
                main(["predict", "other.json", "in.csv", *map(str, second), *model_flags(server)])
            ends.append(end.value.code)
        return "food"

    server.script = intrude
    code, _, errors = predict()
    assert (code, ends, server.calls, len(read())) == (0, [1], 3, 3) and "another run is writing" in errors


@pytest.mark.parametrize("rows", [3, 100, 200])
def test_an_input_that_changes_is_an_error(rows, predict, server):
    write(*foods(100))
    server.fault = lambda seen: write(*foods(rows, day=1)) if server.calls == 1 else None
    code, _, errors = predict("--threads", 1)
    assert code == 1 and "changed while it was being read" in errors and files() == {"in.labelled.csv.run"}


def test_unreadable_replies_are_shown_and_counted_apart(predict):
    write("food", "spa", "long", "", "boat")
    code, output, errors = predict("--threads", 1)
    assert code == 0 and "5 rows, 3 to review, 1 failed, 1 unreadable, 1 blank" in output and "row 3 ('spa')" in errors
    assert [row["unreadable_reply"] for row in read()] == ["", "spa", "", "", ""]


def test_a_file_of_unreadable_replies_fails_and_is_asked_afresh(predict, server):
    write("spa 1", "spa 2")
    code, output, _ = predict()
    assert code == 3 and "0 failed, 2 unreadable" in output
    server.script = lambda seen: "food"
    assert predict()[0] == 0


def test_reasoning_is_written_beside_the_users_own(predict, server):
    Classifier(LABELS, chain_of_thought=True).save("saved.json")
    server.script = lambda seen: '{"reasoning": "It floats \\ud83d.", "label": "boat"}'
    Path("in.csv").write_text("text,reasoning\nSail,mine\n")
    predict("-o", "out.parquet")
    row = pd.read_parquet("out.parquet").iloc[0]
    assert (row.reasoning, row.predicted_label, row.new_reasoning) == ("mine", "boat", "It floats ?.")


def test_a_repeated_option_is_refused(predict, server):
    write("food")
    for repeated in (["--encoding", "utf-8", "--encoding=cp1252"], ["-o", "a.csv", "--out", "b.csv"]):
        code, _, errors = predict(*repeated)
        assert code == 2 and "takes one value" in errors and server.calls == 0


def test_more_text_columns_than_the_classifier_reads_are_refused(predict, server):
    write("food")
    code, _, errors = predict("--text", "id", "--text=text")
    assert code == 1 and "one text column for each" in errors and server.calls == 0


def test_cells_and_headings_come_through(predict):
    lines = [",text,note,note", "0,food,  indented,00501", "1,boat,1234567890123456789,"]
    Path("in.csv").write_text("\n".join(lines))
    predict()
    assert [",".join(line.split(",")[:4]) for line in OUT.read_text().splitlines()] == lines


@pytest.mark.parametrize(("encoding", "has_mark"), [("utf-8", False), ("utf-8-sig", True), ("cp1252", True)])
def test_excel_gets_its_byte_order_mark(encoding, has_mark, predict):
    Path("in.csv").write_text("text\nfood café\n", encoding)
    predict("--encoding", encoding.removesuffix("-sig"))
    assert OUT.read_bytes().startswith(codecs.BOM_UTF8) == has_mark and read()[0]["text"] == "food café"


def test_a_text_that_equals_the_header_is_a_row(predict):
    Path("in.csv").write_text("text\nfood\ntext\nboat\n")
    predict()
    assert [row["text"] for row in read()] == ["food", "text", "boat"]


@pytest.mark.parametrize(
    "content",
    ["id,body,kind\n1,food,mail\n2,boat,text\n3,hike,mail", "body\nfood\ntext\nboat", ",body\n\n0,text\n\n1,b"],
)
def test_a_row_that_holds_the_word_text_is_no_header(content, predict, server):
    Path("in.csv").write_text(content)
    code, _, errors = predict()
    assert code == 1 and "no column 'text'" in errors and "'body'" in errors and server.calls == 0


@pytest.mark.parametrize("above", ["Tickets of May\n", "Exported by,Ann\nOn,Monday\n\n"])
def test_notes_above_the_header_are_passed_over(above, predict):
    Path("in.csv").write_text(above + "id,text\n1,food\n")
    assert predict()[0] == 0 and [row["predicted_label"] for row in read()] == ["food"]


def test_a_compressed_file_with_no_header(predict):
    Path("in.tsv.gz").write_bytes(gzip.compress(b"7\tfood, hot\n8\tboat\n"))
    predict("--no-header", "--text", 2, file="in.tsv.gz")
    assert list(pd.read_csv("in.labelled.tsv", sep="\t").predicted_label) == ["food", "boat"]


def test_long_ids_stay_whole_in_a_new_workbook(predict):
    Path("in.jsonl").write_text(json.dumps({"id": 1234567890123456789, "n": 7, "zip": "00501", "text": "food"}))
    predict("-o", "out.xlsx", file="in.jsonl")
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1][:3] == ("1234567890123456789", 7, "00501")


@pytest.fixture
def workbook(predict):
    book = openpyxl.Workbook()
    book.active.title = "Read me"
    book.active.append(["Mind the gap", 3])
    sheet = book.create_sheet("Rows")
    for row in [["May"], ["zip", "text", "twice", "id"], [501, "food", "=A3*2", 111], [], [7, "spa", "=A5*2"]]:
        sheet.append(row)
    sheet.append([8, "boat <&>"])
    sheet["A3"].number_format, sheet["F3"].font = "00000", Font(bold=True)
    chart = BarChart()
    chart.add_data(Reference(sheet, 1, 3, 1, 5))
    sheet.add_chart(chart)
    book.save("made.xlsx")
    # openpyxl can write neither a formula's value nor a number of 19 digits.
    with zipfile.ZipFile("made.xlsx") as old, zipfile.ZipFile("in.xlsx", "w") as new:
        for name in old.namelist():
            part = old.read(name).replace(b"<v>111</v>", b"<v>1234567890123456789</v>")
            new.writestr(name, part.replace(b"<f>A5*2</f><v />", b"<f>A5*2</f><v>14</v>"))


def test_a_workbook_comes_through_whole(predict, workbook):
    assert predict(file="in.xlsx")[0] == 0
    with zipfile.ZipFile("in.xlsx") as old, zipfile.ZipFile("in.labelled.xlsx") as new:
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet2.xml"]
    sheet = openpyxl.load_workbook("in.labelled.xlsx")["Rows"]
    assert [row[:5] for row in sheet.values] == [
        ("May", None, None, None, None),
        ("zip", "text", "twice", "id", "predicted_label"),
        (501, "food", "=A3*2", 1234567890123456789, "food"),
        (None,) * 5,
        (7, "spa", "=A5*2", None, None),
        (8, "boat <&>", None, None, "boat"),
    ]
    assert (sheet["A3"].number_format, sheet["G5"].value, sheet["I5"].value) == ("00000", True, "spa")
    assert pd.read_excel("in.labelled.xlsx", "Rows", header=1).twice.sum() == 14


def test_a_workbook_as_csv(predict, workbook):
    predict("-o", "out.csv", file="in.xlsx")
    rows = [list(row.values())[:4] for row in read("out.csv")]
    assert rows[:2] == [["00501", "food", "'=A3*2", "1234567890123456789"], ["7", "spa", "14", ""]]


def test_a_workbook_split_for_review_keeps_its_values_and_sheets(predict, workbook):
    predict("--review", "check.xlsx", file="in.xlsx")
    out, check = openpyxl.load_workbook("in.labelled.xlsx"), openpyxl.load_workbook("check.xlsx")
    assert (out.sheetnames, check.sheetnames) == (["Read me", "Rows"], ["Rows", "labelwright labels"])
    assert list(out["Read me"].values) == [("Mind the gap", 3)]
    assert list(out["Rows"].values)[1][:5] == ("00501", "food", "=A3*2", "1234567890123456789", "food")
    assert [row[:3] for row in check["Rows"].values][1:] == [(7, "spa", 14)]


def test_parquet_keeps_its_pandas_types_and_index(predict):
    count = 5000  # more than one batch
    frame = pd.DataFrame(
        {
            "text": ["spa" if number % 1000 == 999 else "food" for number in range(count)],
            "n": pd.array([None, 2**60 + 1] * (count // 2), "Int64"),
            "size": pd.Categorical(["s"] * count, ["s", "m", "l"], ordered=True),
            "when": pd.date_range("2026-01-01 00:00:00.000000001", periods=count, tz="Europe/Oslo"),
            "month": pd.period_range("2026-01", periods=count, freq="M"),
        },
        index=pd.Index([f"t{number}" for number in range(count)], name="ticket"),
    )
    frame.to_parquet("in.parquet")
    assert predict("--review", "check.parquet", file="in.parquet")[0] == 0
    for name, text in [("in.labelled.parquet", "food"), ("check.parquet", "spa")]:
        pd.testing.assert_frame_equal(pd.read_parquet(name)[frame.columns], frame[frame.text == text])
