"""Going on from a saved classifier: new rows, corrections, another model, other labels, and diff."""

import csv
import json
import re
from pathlib import Path

import dspy
import pandas as pd
import pytest
from conftest import model_flags
from server import Reply
from world import LABELS, SEED, gold_of, learns_from_examples, opaque_rows, rows, scorer, several

from labelwright import Classifier, diff, evaluate, load
from labelwright.errors import DataError
from labelwright.optimizers import APE, Calibrate, CodebookSearch, Distill
from labelwright.optimizers.search.optimizer import CompileWarning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EVEN = dict.fromkeys(LABELS, 1)
CHECKS = 5


def saved(program, tmp_path):
    program.save(tmp_path / "saved.json")
    return load(tmp_path / "saved.json")


def write(name, examples):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row.text, row.label) for row in examples)])


def test_only_new_rows_are_paid_for_and_the_prompt_and_precision_stay(server, tmp_path):
    server.script = scorer()
    program = Classifier({label: f"About {label}" for label in LABELS}, SEED, rules=["Mind the verb."])
    optimizer = CodebookSearch(precision=0.9, label_shares=EVEN, embedder=None)
    first = saved(optimizer.compile(program, trainset=opaque_rows(20)), tmp_path)
    assert "Ticket" not in (tmp_path / "saved.json").read_text()
    server.calls = 0
    second = CodebookSearch(label_shares=EVEN, embedder=None).compile(first, trainset=opaque_rows(23))
    assert server.calls == 12 + CHECKS and second.prompt == program.prompt and second.precision == 0.9
    afresh = optimizer.compile(program, trainset=opaque_rows(23))
    assert second.calibration.review_below == pytest.approx(afresh.calibration.review_below, abs=1e-3)
    assert second.report.bill == pytest.approx(afresh.report.bill)


def test_nearest_examples_take_in_the_new_rows(server, program, tmp_path):
    server.script = learns_from_examples
    first = saved(CodebookSearch(steps=["nearest"], embedder=None).compile(program, trainset=rows(10)), tmp_path)
    server.calls = 0
    again = CodebookSearch(steps=["nearest"], embedder=None).compile(first, trainset=rows(10))
    assert server.calls == CHECKS and again.training_texts == 40
    assert CodebookSearch(steps=["nearest"], embedder=None).compile(first, trainset=rows(12)).training_texts == 48


@pytest.mark.parametrize("change", [{"bare": True}, {"bias": 9}])
def test_a_model_that_has_changed_under_its_name_is_asked_afresh(change, server, program):
    server.script = scorer()
    first = Calibrate(embedder=None).compile(program, trainset=opaque_rows(10))
    server.script, server.calls = scorer(**change), 0
    Calibrate(embedder=None).compile(first, trainset=opaque_rows(10))
    assert server.calls == 40


def test_an_edited_memory_is_forgotten(server, program, tmp_path):
    state = Calibrate(embedder=None).compile(program, trainset=rows()).dump_state()
    state["memory"]["answers"] = dict.fromkeys(state["memory"]["answers"], "[9")
    assert Classifier.from_state(state).memory is None


@pytest.mark.parametrize("mark", [{"chosen_by": "review"}, {}], ids=["from a sheet", "unmarked"])
def test_thirty_hard_corrections_do_not_displace_the_fit(mark, server, program, tmp_path):
    server.script = scorer(bias=1, signal=2, noise=1)
    train, fresh = opaque_rows(12), opaque_rows(100, start=500)
    first = saved(Calibrate(embedder=None).compile(program, trainset=train), tmp_path)
    seen = evaluate(first, opaque_rows(60, start=100))
    hard = [row.copy(**mark) for row, answer in zip(seen.rows, seen.predicted, strict=True) if answer != row.label][:30]
    before = evaluate(first, fresh).weighted_f1
    both = CodebookSearch(embedder=None).compile(first, trainset=train + hard)
    assert len(hard) == 30 and evaluate(both, fresh).weighted_f1 >= before - 0.01
    with pytest.warns(CompileWarning, match="Give its earlier labelled rows too"):
        alone = CodebookSearch(embedder=None).compile(first, trainset=hard)
    assert alone.dump_state() == first.dump_state() and alone.report.stop_reason == "refused"


def test_from_on_the_command_line_holds_out_the_same_rows_and_moves_to_another_model(serve, cli, tours):
    server = serve(scorer(noise=1))
    write("a.csv", opaque_rows(35))
    write("b.csv", opaque_rows(3, start=50))
    output = cli("compile", "a.csv", "--embedder", "none", *model_flags(server))[1]
    after, server.calls = re.search(r"(\S+) after\nChange on 68 rows", output)[1], 0
    again = ["compile", "a.csv", "b.csv", "--from", "classifier.json", "--embedder", "none"]
    code, output, errors = cli(*again, "-o", "second.json", *model_flags(server))
    assert code == 0 and "84 training rows, 68 held out" in errors and f"F1: {after} before" in output
    assert server.calls <= 12 + CHECKS + 68
    server.seen.clear()
    code, output, errors = cli(*again, "--model", "openai/gpt-4.1", "--api-base", server.url)
    assert code == 0 and f"F1: {after} before" in output and {seen.body["model"] for seen in server.seen} == {"gpt-4.1"}
    assert "Before is on openai/gpt-4o-mini, and after on openai/gpt-4.1" in output
    assert load("classifier.json").calibration.model == "openai/gpt-4.1"
    assert load(re.search(r"as it was is in (.*)", errors)[1]).compiled_for == "openai/gpt-4o-mini"
    assert "cannot be changed with --from" in cli(*again, "--instructions", "Sort.", *model_flags(server))[2]


def by_new_names(seen):
    label = {"boat": "cruise", "hike": "outing", "museum": "outing"}.get(gold := gold_of(seen.row), gold or "spa")
    offered = seen.schema["properties"]["label"]["enum"]
    label = label if label in offered else gold
    return Reply(json.dumps({"label": label}), chances={each: 0.9 if each == label else 0.02 for each in offered})


CHANGE = {"add": {"spa": "Baths"}, "rename": {"Boat": "cruise"}, "merge": {"outing": ["hike", "museum"]}}


def test_relabel_carries_everything_along_and_fails_closed(server, tmp_path):
    server.script = by_new_names
    program = Classifier(LABELS, 'Prefer "boat" to a boat-like label.', rules=["Choose boat over hike."])
    program.demos = rows(1, start=90)
    optimizer = Calibrate(precision=0.8, label_shares=EVEN)
    taught = Distill(embedder=None).compile(
        optimizer.compile(program, trainset=rows(15)),
        trainset=rows(15),
        unlabelled=[row.text for row in rows(80, start=100)],
    )
    before = taught.dump_state()
    changed = saved(taught.relabel(**CHANGE), tmp_path)
    assert taught.dump_state() == before and taught.cascade and changed.cascade is None
    assert changed.labels == ["cruise", "food", "outing", "spa"] and "- outing: hike; museum" in changed.prompt
    assert 'Prefer "cruise" to a boat-like' in changed.prompt and "Choose cruise over outing." in changed.prompt
    assert [demo.label for demo in changed.demos] == ["cruise", "food", "outing", "outing"]
    answers = changed.predict_many(["We sail", "We climb", "We bathe"])
    assert [each.label for each in answers] == ["cruise", "outing", "spa"]
    assert all(each.needs_review and not each.uncalibrated for each in answers)
    assert evaluate(changed, rows(3, start=30)).weighted_f1 == 1  # the rows still have the old names
    shares = {"cruise": 1, "food": 1, "outing": 2, "spa": 0}
    again = Calibrate(label_shares=shares, embedder=None).compile(changed, trainset=rows(15))
    assert not again(text=rows(1)[0].text).needs_review


def test_relabel_with_nearest_examples_and_with_several_labels(server, program, tmp_path):
    server.script = learns_from_examples
    changed = saved(CodebookSearch(steps=["nearest"]).compile(program, trainset=rows()).relabel(**CHANGE), tmp_path)
    changed(text="We climb")
    assert "Label: outing" in server.seen[-1].text and "Label: hike" not in server.seen[-1].text
    server.script = lambda seen: '{"labels": ["food"]}'
    tagger = Calibrate(embedder=None).compile(Classifier(LABELS, multi_label=True), trainset=several(10))
    assert saved(tagger.relabel(**CHANGE), tmp_path)(text=rows(1)[0].text).probabilities["cruise"] > 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rename": {"spa": "bath"}}, "no label 'spa'"),
        ({"rename": {"boat": "Food"}}, "use merge="),
        ({"add": ["BOAT"]}, "are the same label"),
        ({"rename": {"boat": "a"}, "merge": {"b": ["boat"]}}, "two new names"),
        ({"merge": {"all": LABELS}}, "at least 2"),
    ],
)
def test_a_change_that_makes_no_sense(change, message, program):
    with pytest.raises(DataError, match=message):
        program.relabel(**change)


def test_a_changed_taxonomy_on_the_command_line(server, cli, tours):
    server.script = by_new_names
    write("rows.csv", rows())
    Path("labels.csv").write_text("name,description\nboat,On water\nfood,\nhike,\nmuseum,\n")
    cli("compile", "rows.csv", "--labels", "labels.csv", "--test-rows", 0, *model_flags(server))
    Path("labels.csv").write_text("name,description\ncruise,On water\nfood,Meals\nouting,\nspa,\n")
    command = ["compile", "rows.csv", "--from", "classifier.json", "--labels", "labels.csv", *model_flags(server)]
    code, _, errors = cli(*command)
    assert code == 1 and "no longer include 'hike', 'museum'" in errors and "--rename hike=NEW" in errors
    code, output, _ = cli(*command, "--rename", "hike=outing", "--rename", "museum=outing")
    assert code == 0 and load("classifier.json").labels == ["cruise", "food", "outing", "spa"]
    assert "- food: Meals" in output and "1.000 after" in output


@pytest.fixture
def pair(server, program):
    return program, APE().compile(program, trainset=rows())


def test_diff_on_labelled_rows(pair, server):
    test = rows(10, start=20)
    result = diff(*pair, test + rows(1))
    scores = [evaluate(each, test) for each in pair]
    assert result.rows == 40 and result.verdict == "better" and diff(*pair[::-1], test).verdict == "worse"
    assert result.gain.gain == pytest.approx(scores[1].weighted_f1 - scores[0].weighted_f1)
    assert result.per_label.new.to_dict() == scores[1].per_label.f1.to_dict()
    assert sorted(result.changed.index) == [p for p in range(40) if scores[0].predicted[p] != scores[1].predicted[p]]
    assert result.new_bill.tokens == scores[1].cost.tokens / 40 > result.old_bill.tokens
    assert diff(pair[1], pair[1], test).verdict == "within noise"
    with pytest.raises(DataError, match="compiled on every one"):
        diff(*pair, rows())


def test_diff_on_unlabelled_rows_needs_labels_only_for_the_disagreements(pair):
    frame = pd.DataFrame({"text": [row.text for row in rows(10, start=20)], "id": range(40)}, index=range(100, 140))
    result = diff(*pair, frame)
    assert result.verdict == "undecided" and result.gain is None and diff(pair[0], pair[0], frame).verdict == "same"
    assert (result.changed.index == result.changed.id + 100).all() and set(result.changed.old_label) == {"boat"}
    decided = diff(*pair, result.changed.assign(right_label=result.changed.text.map(gold_of)))
    assert decided.verdict == "better" and decided.new is None and "picked for differing" in repr(decided)


def test_the_exit_status_of_diff_gates_a_release(pair, server, cli, tours):
    for name, each in zip(("old.json", "new.json"), pair, strict=True):
        each.save(name)
    write("test.csv", rows(10, start=20))
    pd.read_csv("test.csv")[["text"]].to_csv("bare.csv", index=False)

    def status(*arguments):
        return cli("diff", *arguments, *model_flags(server))[0]

    assert (
        status("old.json", "new.json", "test.csv", "--require", "better")
        == status("new.json", "new.json", "test.csv")
        == 0
    )
    assert (
        status("new.json", "old.json", "test.csv")
        == status("new.json", "new.json", "test.csv", "--require", "better")
        == 4
    )
    assert status("old.json", "new.json", "bare.csv", "-o", "differ.csv") == 3
    sheet = pd.read_csv("differ.csv")
    sheet.assign(right_label=sheet.text.map(gold_of)).to_csv("differ.csv", index=False)
    assert status("old.json", "new.json", "differ.csv", "--require", "better") == 0


def test_a_module_is_distilled_on_what_it_passes_to_its_classifier(server, tmp_path):
    class Triage(dspy.Module):
        def __init__(self):
            self.sort = Classifier(LABELS, SEED)

        def forward(self, listing):
            try:
                return self.sort(text=listing.removeprefix("Fwd: "))
            except Exception:
                return dspy.Prediction(label="boat")

    def wrapped(examples):
        return [dspy.Example(listing=f"Fwd: {row.text}", label=row.label).with_inputs("listing") for row in examples]

    server.script = scorer()
    compiled = CodebookSearch(embedder=None).compile(Triage(), trainset=wrapped(rows()))
    unlabelled = [row.inputs() for row in wrapped(rows(80, start=100))]
    cheap = Distill(embedder=None).compile(compiled, trainset=wrapped(rows()), unlabelled=unlabelled)
    assert compiled.sort.cascade is None and not [seen for seen in server.seen if "Fwd" in seen.text]
    cheap.save(tmp_path / "module.json")
    (loaded := Triage()).load(tmp_path / "module.json")
    result = evaluate(loaded, wrapped(rows(20, start=180)))
    assert result.weighted_f1 == 1 and result.cost.calls < 20 and cheap.report.distillation.chosen
