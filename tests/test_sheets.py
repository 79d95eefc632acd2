"""Sheets that go to a person and come back, and the rule that their rows are no fair sample."""

import csv
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from conftest import model_flags
from server import Reply
from world import LABELS, opaque_rows, rows, scorer

from labelwright import Classifier, Task, evaluate
from labelwright.errors import DataError
from labelwright.optimizers import Calibrate
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.studies.holdout import usual_trial

AWKWARD = ["007", "1-2", "=1+1", "food, drink", "TRUE"]
TEXTS = ["=HYPERLINK(1)", "-5 off", "two\nlines", "寺めぐり", "0042", "plain"]


@pytest.fixture
def review(server, cli, tmp_path, monkeypatch):
    """Writes a review sheet of all of TEXTS, of which the later ones are less sure."""
    monkeypatch.chdir(tmp_path)
    Classifier(AWKWARD, catch_all="007", probabilities=True).save("saved.json")
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(TEXTS)])

    def script(seen):
        sure = 0.9 - 0.05 * TEXTS.index(seen.row)
        return Reply('{"label": "007"}', chances={"007": sure, "1-2": 0.99 - sure})

    def write(name):
        return cli("predict", "saved.json", "in.csv", "--review", name, *model_flags(server))

    server.script = script
    return write


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_the_least_sure_rows_come_first(suffix, review):
    assert review(f"check.{suffix}")[0] == 0
    readers = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}
    sheet = readers.get(suffix, lambda path: pd.read_json(path, lines=True))(f"check.{suffix}")
    assert sheet.id.astype(int).tolist() == [5, 4, 3, 2, 1, 0] and set(sheet.runner_up) == {"1-2"}
    assert sheet.right_label.isna().all() and set(sheet.chosen_by) == {"review"}
    with pytest.raises(DataError, match="no row whose 'right_label' is filled in"):
        Task.from_file(f"check.{suffix}")


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_sheet_comes_back_through_libreoffice(review, tmp_path):
    review("check.xlsx")
    book = openpyxl.load_workbook("check.xlsx")
    column = [cell.value for cell in book.active[1]].index("right_label") + 1
    for row, label in enumerate(AWKWARD, 3):  # the first row is left as it is
        book.active.cell(row, column, label).data_type = "s"
    book.save("check.xlsx")
    expected = dict(zip(TEXTS[-2::-1], AWKWARD, strict=True))
    for kind in ("xlsx", "csv:Text - txt - csv (StarCalc):59,34,76"):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", kind, "--outdir", "saved", "check.xlsx"]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        task = Task.from_file(f"saved/check.{kind.partition(':')[0]}", label="category", labels=AWKWARD)
        assert {row.text: row.label for row in task.examples} == expected
    saved = openpyxl.load_workbook("saved/check.xlsx")
    (rule,) = saved.active.data_validations.dataValidation
    assert rule.type == "list" and saved.active.cell(2, column).coordinate in rule.sqref
    assert [row[0] for row in saved[rule.formula1.split("!")[0].strip("'")].values] == AWKWARD


def test_a_csv_sheet_comes_back_without_its_guards_and_is_never_written_over(review):
    review("check.csv")
    pd.read_csv("check.csv", dtype=str).assign(right_label="1-2").to_csv("check.csv", index=False)
    assert [row.text for row in Task.from_file("check.csv", labels=AWKWARD).examples] == TEXTS[::-1]
    before = Path("check.csv").read_text()
    code, _, errors = review("check.csv")
    assert code == 1 and "someone has filled in" in errors and Path("check.csv").read_text() == before


def picked(examples, by="suggest"):
    return [row.copy(chosen_by=by) for row in examples]


def test_a_correction_replaces_the_label_of_the_same_text(server, program):
    train = rows()
    frame = pd.DataFrame([{"text": row.text, "label": row.label} for row in train])
    sheet = pd.DataFrame({"text": [train[0].text.upper(), "New", "Unread"], "right_label": ["hike", "food", None]})
    both = pd.concat([frame, sheet.assign(chosen_by="audit")])
    for given in (both, [*train, *picked([train[0].copy(label="hike"), train[1].copy(text="New")], "audit")]):
        compiled = Calibrate(embedder=None).compile(program, trainset=given)
        assert compiled.report.evaluation.gold == ["hike", *(row.label for row in train[1:])]
        assert compiled.memory.rows == 25 and not [seen for seen in server.seen if seen.row == "New"]


def test_picked_rows_are_never_scored_on_nor_counted_in_shares(server, program):
    chosen = picked([row for row in rows(60, start=100) if row.label == "hike"])
    fair = opaque_rows(20) + opaque_rows(60, start=20, labels=["boat"])
    task = Task(LABELS, fair + chosen)
    split = usual_trial(task, 8, 0, program)
    assert len(split.test) == 70 and not [row for row in split.test + task.split()[1] if "chosen_by" in row]
    assert split.label_shares["hike"] == task.label_shares["hike"] == pytest.approx(1 / 7)
    for score in (
        lambda: evaluate(program, chosen),
        lambda: Calibrate().compile(program, trainset=fair, testset=chosen),
    ):
        with pytest.raises(DataError, match="no fair sample"):
            score()
    with pytest.warns(UserWarning, match="60 rows are left out of the score"):
        assert len(evaluate(program, rows(2) + chosen).gold) == 8
    report = Calibrate(embedder=None).compile(program, trainset=opaque_rows(5) + chosen[:20], folds=2).report
    assert len(report.held_out_after.gold) == 20 and not [
        row for row in report.held_out_after.rows if "chosen_by" in row
    ]


def test_picked_rows_cannot_vouch_for_a_precision(server, program):
    server.script = scorer()
    optimizer = Calibrate(precision=0.9, label_shares=dict.fromkeys(LABELS, 1), embedder=None)
    assert optimizer.compile(program, trainset=opaque_rows(25)).calibration.review_below
    with pytest.warns(CompileWarning, match="picked for a sheet do not count. Label at least 34 more"):
        compiled = optimizer.compile(program, trainset=picked(opaque_rows(25)))
    assert compiled.calibration.review_below is None and compiled.report.review_share == 1
