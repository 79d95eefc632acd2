"""A wanted precision belongs to the classifier. When it cannot be vouched for, every row needs review."""

import csv
import json
import re
from pathlib import Path

import dspy
import numpy as np
import pytest
from conftest import ROOT, model_flags
from server import Reply
from world import LABELS, opaque_rows, scorer

from labelwright import Classifier, Router, evaluate, load
from labelwright.modules.stages import CalibrationWarning
from labelwright.optimizers import APE, Calibrate, CodebookSearch
from labelwright.optimizers.search.optimizer import CompileWarning

EVEN = dict.fromkeys(LABELS, 1)
TRAIN = opaque_rows(25)
TEXTS = [row.text for row in opaque_rows(10, start=100)]


@pytest.fixture
def gated(server, program):
    server.script = lambda seen: scorer(signal=3, noise=1)(seen) if seen.row else "Sort the tickets."
    compiled = Calibrate(precision=0.9, label_shares=EVEN, embedder=None).compile(program, trainset=TRAIN)
    assert share_to_review(compiled) < 0.5
    return compiled


def share_to_review(program, **call):
    return np.mean([program(text=text, **call).needs_review for text in TEXTS])


def is_closed(program, why, **call):
    with pytest.warns(CalibrationWarning, match=f"(?s)(?=.*{why}).*need review") as said:
        share = share_to_review(program, **call)
    return share == 1 and len([each for each in said if each.category is CalibrationWarning]) == 1


def test_it_holds_on_new_rows_and_the_report_says_what_it_costs(server, program):
    server.script = scorer(signal=2, noise=1)
    compiled = Calibrate(precision=0.9, label_shares=EVEN, embedder=None).compile(program, trainset=opaque_rows(75))
    result = evaluate(compiled, opaque_rows(100, start=100))
    kept = [g == each.label for g, each in zip(result.gold, result.predictions, strict=True) if not each.needs_review]
    assert result.accuracy < 0.88 and np.mean(kept) >= 0.9 and len(kept) > 100
    assert compiled.report.review_share == pytest.approx(result.review_share, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": 0.99, "label_shares": EVEN}, "label about 300 more"), ({"precision": 0.9}, "Without label_shares")],
)
def test_too_few_rows(options, message, server, program):
    server.script = scorer()
    with pytest.warns(CompileWarning, match=message):
        compiled = Calibrate(embedder=None, **options).compile(program, trainset=TRAIN)
    assert is_closed(compiled, "too few") and compiled.report.review_share == 1


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda state: state.update(instructions="Sort it."), "prompt is not"),
        (lambda state: state["labels"].reverse(), "prompt is not"),
        (lambda state: state["labels"].append({"name": "spa", "definition": ""}), "prompt is not"),
        (lambda state: state["settings"].update(temperature=1), "settings"),
        (lambda state: state.update(probabilities=False), "no log-probabilities"),
        (lambda state: state.update(calibration=None), "no calibration"),
        (lambda state: state.update(precision=0.99), "not calibrated for that"),
        (lambda state: state["calibration"]["weights"].update(model=50), "edited"),
        (lambda state: state["calibration"].update(review_below=0), "edited"),
    ],
)
def test_an_edited_file(edit, why, gated, tmp_path):
    state, path = gated.dump_state(), tmp_path / "saved.json"
    path.write_text(json.dumps(state, sort_keys=True))
    assert share_to_review(load(path)) == share_to_review(gated)
    edit(state)
    path.write_text(json.dumps(state))
    assert is_closed(load(path), why)
    load(path).save(path)
    assert is_closed(load(path), "vouch")


@pytest.mark.parametrize(
    "call", [{"demos": TRAIN[:1]}, {"signature": dspy.Signature("text -> label", "Guess.")}, {"config": {"top_p": 0.5}}]
)
def test_a_call_that_changes_the_request(call, gated):
    assert is_closed(gated, "not applied", **call) and share_to_review(gated) < 0.5


def test_another_model_unless_it_is_declared_the_same(gated, server, tmp_path):
    snapshot, path = server.lm("openai/gpt-4o-mini-2024-07-18"), tmp_path / "saved.json"
    assert is_closed(gated, "same_model=True", lm=snapshot)
    Router({"all": gated}).save(path)
    router = load(path, lm=snapshot, same_model=True)
    assert share_to_review(router, group="all") == share_to_review(gated)
    router.classifiers["all"].save(path)
    assert share_to_review(load(path, lm=snapshot)) == share_to_review(gated)


def test_a_later_compile_keeps_the_precision(gated):
    for method in (Calibrate, CodebookSearch):
        again = method(label_shares=EVEN, embedder=None).compile(gated, trainset=TRAIN)
        assert again.precision == 0.9 and 0 < again.calibration.review_below < 1
    assert is_closed(dspy.LabeledFewShot(2).compile(gated, trainset=TRAIN), "prompt is not")
    assert is_closed(CodebookSearch(steps=["examples"]).compile(gated, trainset=TRAIN), "no calibration")
    assert APE(depth=1).compile(gated, trainset=TRAIN).precision == 0.9


def test_a_server_that_stops_sending_logprobs_is_said_once_and_counted(gated, server, cli, tmp_path, monkeypatch):
    server.script = scorer(bare=True)
    with pytest.warns(CalibrationWarning, match="sent no log-probabilities") as said:
        predictions = gated.predict_many(TEXTS)
    assert predictions.uncalibrated == 40 and all(each.needs_review for each in predictions) and len(said) == 1
    monkeypatch.chdir(tmp_path)
    gated.save("saved.json")
    Path("in.csv").write_text("\n".join(["text", *TEXTS]))
    _, output, errors = cli("predict", "saved.json", "in.csv", *model_flags(server))
    assert "40 to review" in output and "40 uncalibrated" in output and "no log-probabilities" in errors


def test_the_command_line_does_not_take_a_balanced_file_for_traffic(server, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.script = scorer(signal=4, noise=1)
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row.text, row.label) for row in opaque_rows(40))])
    command = ["compile", "in.csv", "--method", "calibrate", "--precision", 0.9, "--embedder", "none"]
    _, output, errors = cli(*command, *model_flags(server))
    assert "Review: 100% of rows" in output and "Without label_shares" in errors
    output = cli(*command, *(f"--share={label}=1" for label in LABELS), *model_flags(server))[1]
    assert int(re.search(r"Review: (\d+)%", output)[1]) < 50
    other = ["--model", "twin", "--api-base", server.url]
    assert "160 uncalibrated" in cli("predict", "classifier.json", "in.csv", *other)[1]
    assert "uncalibrated" not in cli("predict", "classifier.json", "in.csv", *other, "--same-model")[1]


def test_a_released_files_threshold_holds_until_it_lapses(server):
    old = load(ROOT / "tests/released/classifier-1.json", lm=server.lm("hosted_vllm/any"))
    first, *others = old.labels
    chances = dict.fromkeys(others, 1e-6) | {first: 1.0}
    server.script = lambda seen: Reply(json.dumps({"label": first}), chances=chances)
    assert share_to_review(old) == 0 and is_closed(old, "its precision", demos=[])
    with pytest.warns(CompileWarning, match="did not record which precision"):
        again = Calibrate(embedder=None).compile(old, trainset=opaque_rows(6, labels=old.labels))
    assert is_closed(again, "its precision")


def test_repeated_rows_vouch_only_once(server, program):
    server.script = scorer()
    with pytest.warns(CompileWarning, match="these 12 rows cannot vouch"):
        Calibrate(precision=0.9, label_shares=EVEN, embedder=None).compile(program, trainset=opaque_rows(3) * 20)


def test_a_compile_under_another_name_of_the_model_keeps_both(gated, server):
    snapshot = server.lm("openai/gpt-4o-mini-2024-07-18")
    with dspy.context(lm=snapshot):
        rewritten = APE(depth=1).compile(gated.same_model(snapshot.model), trainset=TRAIN)
    assert share_to_review(rewritten) == share_to_review(rewritten, lm=snapshot) < 0.5


def test_without_a_precision_nothing_is_gated(server):
    compiled = Calibrate(embedder=None).compile(Classifier(LABELS), trainset=TRAIN)
    with pytest.warns(CalibrationWarning, match="not applied"):
        assert share_to_review(compiled, demos=TRAIN[:1]) == 0
