import asyncio
import csv
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from conftest import model_flags, spawn
from server import STALL, Error
from tqdm import tqdm
from world import LABELS

from labelwright import Budget
from labelwright.errors import DataError, ModelError


@pytest.fixture
def echo(server):
    """Answers with the row's first word, and refuses a row that says "long"."""
    server.script = lambda seen: Error(400, "too long") if "long" in seen.row else seen.row.split()[0]
    return server


@pytest.fixture(params=["threads", "async"])
def many(request, program):
    if request.param == "threads":
        return program.predict_many
    return lambda *texts, **options: asyncio.run(program.apredict_many(*texts, **options))


@pytest.fixture
def saved(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program.save("saved.json")
    return "saved.json"


def test_order_repeats_and_failures(many, echo):
    predictions = many(iter(["food 1", "boat 2", "long", "food 1", "", "spa", "hike 3"]))
    assert [each.label for each in predictions] == ["food", "boat", None, "food", None, None, "hike"]
    assert [bool(each.error) for each in predictions] == [False, False, True, False, True, False, False]
    assert predictions.cost.calls == echo.calls == 5 and predictions.cost.tokens == echo.tokens
    assert many([]) == []
    with pytest.raises(DataError, match="list of texts"):
        many("one text")


def test_a_budget_marks_the_rest(many, echo):
    echo.delay = 0.01
    predictions = many([f"food {number}" for number in range(50)], budget=Budget(calls=20))
    assert echo.calls == 20 == sum(each.label == "food" for each in predictions) and predictions.stop_reason == "budget"
    assert len(predictions) == 50 and "budget" in predictions[-1].error


def test_a_deadline_does_not_wait_for_a_stall(many, echo):
    echo.fault, echo.stall_seconds = lambda seen: STALL if seen.row == "boat" else None, 30
    predictions = many(["food", "boat"], budget=Budget(seconds=1))
    assert [each.label for each in predictions] == ["food", None] and predictions.stop_reason == "budget"


def test_a_fatal_error_keeps_what_was_paid_for(many, echo):
    echo.fault = lambda seen: Error(402) if echo.calls > 3 else None
    with pytest.raises(ModelError, match="no credit") as raised:
        many([f"food {number}" for number in range(9)], num_threads=1)
    assert [each.label for each in raised.value.predictions] == ["food"] * 3 + [None] * 6


ROWS = [
    ["=1+1", "food =SUM(A1)", "-1"],
    ["@x", "boat\nsecond line", "+1.5e3"],
    ["-a", "spa", "007"],
    ["+b", "food =SUM(A1)", ""],
]


def write_rows(rows=ROWS, header=("=id", "text", "confidence")):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def test_the_command_keeps_columns_and_text_stays_text(cli, echo, saved):
    write_rows()
    assert cli("predict", saved, "in.csv", *model_flags(echo))[0] == 0 and echo.calls == 3
    header, *rows = csv.reader(Path("in.labelled.csv").read_text().splitlines(keepends=True))
    assert header == [
        "'=id",
        "text",
        "confidence",
        "new_predicted_label",
        "new_confidence",
        "new_needs_review",
        "new_error",
        "new_unreadable_reply",
    ]
    assert [row[:4] for row in rows] == [
        ["'=1+1", "food =SUM(A1)", "-1", "food"],
        ["'@x", "boat\nsecond line", "+1.5e3", "boat"],
        ["'-a", "spa", "007", ""],
        ["'+b", "food =SUM(A1)", "", "food"],
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "in.labelled.csv", "saved.json"]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl", "json"])
def test_other_output_formats_and_a_review_file(suffix, cli, echo, saved):
    write_rows(header=("id", "text", "amount"))
    assert cli("predict", saved, "in.csv", "-o", f"out.{suffix}", "--review", "review.tsv", *model_flags(echo))[0] == 0
    if suffix == "xlsx":
        sheet = openpyxl.load_workbook("out.xlsx").active
        assert sheet["A2"].data_type == "s"
        table = pd.DataFrame(list(sheet.values)[1:], columns=next(sheet.values))
    else:
        table = (
            pd.read_parquet("out.parquet")
            if suffix == "parquet"
            else pd.read_json(f"out.{suffix}", lines=suffix == "jsonl")
        )
    assert list(table.id) == ["=1+1", "@x", "+b"] and list(table.predicted_label) == ["food", "boat", "food"]
    assert list(pd.read_csv("review.tsv", sep="\t").text) == ["spa"]


def test_typed_columns_keep_their_types(cli, echo, saved):
    frame = pd.DataFrame({"text": ["food", "boat"], "n": [1, 2], "when": pd.to_datetime(["2026-01-01", None])})
    frame.to_parquet("in.parquet")
    cli("predict", saved, "in.parquet", *model_flags(echo))
    pd.testing.assert_frame_equal(pd.read_parquet("in.labelled.parquet")[frame.columns], frame)


def test_a_single_column_needs_no_quotes(cli, echo, saved):
    Path("in.csv").write_text("text\nfood and wine, or beer; cheap\n")
    cli("predict", saved, "in.csv", "-o", "out.jsonl", *model_flags(echo))
    assert json.loads(Path("out.jsonl").read_text())["text"] == "food and wine, or beer; cheap"


def test_a_budget_stop_is_loud_and_a_larger_one_goes_on(cli, echo, saved):
    write_rows([[n, f"food {n}", ""] for n in range(30)])
    code, _, errors = cli("predict", saved, "in.csv", "--max-calls", 10, *model_flags(echo))
    assert code == 3 and "budget" in errors
    assert pd.read_csv("in.labelled.unfinished.csv").new_predicted_label.notna().sum() == 10
    assert cli("predict", saved, "in.csv", "--max-calls", 30, *model_flags(echo))[0] == 0 and echo.calls == 30


def test_after_a_kill_it_goes_on(echo, saved):
    write_rows([[n, f"{LABELS[n % 4]} {n}", ""] for n in range(400)])
    command = ["predict", saved, "in.csv", "--threads", 8, *model_flags(echo)]
    echo.fault = lambda seen: first.kill() if echo.calls == 200 else None
    first = spawn(*command)
    first.communicate()
    assert first.returncode == -9 and not Path("in.labelled.csv").exists()
    second = spawn(*command)
    second.communicate()
    table = pd.read_csv("in.labelled.csv")
    assert second.returncode == 0 and list(table.new_predicted_label) == LABELS * 100 and 400 <= echo.calls <= 408


def test_a_progress_bar_survives_dspy_clearing_tqdms_own(echo, program, monkeypatch):
    place = tqdm._get_free_pos.__func__
    monkeypatch.setattr(tqdm, "_get_free_pos", classmethod(lambda *given: tqdm._instances.clear() or place(*given)))
    assert len(program.predict_many(["boat"], progress=False)) == 1
