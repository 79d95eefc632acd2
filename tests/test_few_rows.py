"""Cross-validation of a small file, and near copies. The fake world says nothing about real F1."""

import csv
import hashlib
import re

import dspy
import pytest
from conftest import model_flags
from world import LABELS, rows

from labelwright import Task, evaluate, load
from labelwright.errors import DataError
from labelwright.optimizers import APE, Calibrate, CodebookSearch
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.studies.holdout import trial


def copied(per_label):
    """Texts that say nothing of their label, each a second time with small changes."""
    made = []
    for number in range(per_label):
        for label in LABELS:
            words = " ".join(re.findall("......", hashlib.sha256(f"{label}{number}".encode()).hexdigest()[:48]))
            made += [dspy.Example(text=text, label=label).with_inputs("text") for text in (words, f"Hi, {words}!")]
    return made


def test_a_small_file_is_all_trained_on_and_cross_validated(cli, server, tours):
    code, output, errors = cli("compile", tours, "--text", "description", "--label", "category", *model_flags(server))
    assert code == 0 and "56 training rows, cross-validated in 4 folds" in errors and "near copies" in errors
    assert "Cross-validated weighted F1" in output and "on 56 rows" in output and "Held-out" not in output
    assert load("classifier.json").memory.rows == 56


def test_near_copies_do_not_flatter_the_figure(server, program):
    server.script = lambda seen: "boat"
    report = CodebookSearch(embedder=None).compile(program, trainset=copied(6), folds=4).report
    assert (
        report.best_score > 0.7 and report.held_out_after.weighted_f1 < 0.45 and len(report.held_out_after.gold) == 48
    )


def test_no_near_copy_of_a_held_out_row_is_trained_on():
    split = trial(Task(LABELS, copied(20)), 8, 200, 0)
    held_out, kept = ({row.text.removeprefix("Hi, ").strip("!") for row in part} for part in (split.test, split.kept))
    assert not held_out & kept and len(split.kept) >= 80 and len(split.test) >= 40


def test_a_fold_is_seen_by_none_of_its_own_compile(server, program):
    server.script = lambda seen: "boat"
    seen_by_each = []

    class Watching(Calibrate):
        def search(self, run):
            seen_by_each.append({row.text for row in run.setup.student.rows})

    answered = Watching().compile(program, trainset=copied(4), folds=4).report.held_out_after.rows
    assert list(map(len, seen_by_each)) == [32, 24, 24, 24, 24]
    assert not [row for place, row in enumerate(answered) if row.text in seen_by_each[1 + place // 8]]


def test_a_result_that_the_folds_call_worse_is_not_returned(server, program):
    """The new prompt wins on the validation rows, which are labelled wrongly."""
    server.script = lambda seen: (
        "Sort with care." if not seen.row else "boat" if "care" in seen.text else right[seen.row]
    )
    misleading = [row.copy(label="boat") for row in rows(3, start=50)]
    right = {row.text: row.label for row in rows(8) + rows(3, start=50)}
    with pytest.warns(CompileWarning, match="cross-validated weighted F1 changed by .*worse"):
        result = APE(depth=1).compile(program, trainset=rows(8), valset=misleading, folds=4)
    assert result.instructions == program.instructions and result.report.stop_reason == "worse"
    with pytest.raises(DataError, match="takes the place of testset"):
        APE().compile(program, trainset=rows(), testset=rows(start=9), folds=4)


def test_a_test_file_takes_its_near_copies_out_of_training(cli, server, tours):
    for name, part in [("train.csv", copied(6)), ("test.csv", copied(2)[1::2])]:
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *((row.text, row.label) for row in part)])
    assert "32 training rows, 8 held out" in cli("compile", "train.csv", "--test", "test.csv", *model_flags(server))[2]


def test_a_fit_that_has_seen_the_rows_does_not_make_an_honest_figure_look_worse(server, program):
    server.script = lambda seen: "boat"
    fitted = Calibrate(embedder=None).compile(program, trainset=copied(6))
    report = Calibrate(embedder=None).compile(fitted, trainset=copied(6), folds=4).report
    assert evaluate(fitted, copied(6)).weighted_f1 > 0.7 > report.held_out_before.weighted_f1
    assert report.stop_reason == "done"
