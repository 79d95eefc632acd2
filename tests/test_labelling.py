"""`suggest` and `audit`, on the tutorial's model-written rows. benchmarks/labelling.py measures them on public ones."""

import itertools
import tracemalloc

import pandas as pd
import pytest
from conftest import ROOT
from world import LABELS, gold_of, opaque_rows, rows, scorer, several

from labelwright import Classifier, Task, audit, read_labels, suggest
from labelwright.errors import DataError
from labelwright.optimizers import Calibrate, CodebookSearch
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.studies import suggesting

FOLDER = ROOT / "examples/tutorial"
TAXONOMY, TASK = read_labels(FOLDER / "taxonomy.csv"), Task.from_file(FOLDER / "answers.csv")
RIGHT = {row.text: row.label for row in TASK.examples}


def test_suggest_starts_from_a_taxonomy_and_never_repeats_itself(server):
    server.script = lambda seen: RIGHT[seen.row]
    frame = pd.DataFrame({"text": list(RIGHT)[:150] * 2, "id": range(300)}, index=range(1000, 1300))
    first = suggest(TAXONOMY, frame, 24)
    assert first.text.nunique() == 24 and (first.index == first.id + 1000).all() and set(first.why) == {"typical"}
    assert first.text.map(RIGHT).nunique() == 6 and first.right_label.isna().all() and server.calls == 0
    assert first.equals(suggest(TAXONOMY, frame, 24)) and (first.runner_up != first.predicted_label).all()
    compiled = Calibrate().compile(Classifier(TAXONOMY), trainset=first.assign(right_label=first.text.map(RIGHT)))
    second = suggest(compiled, frame, 500)
    assert len(second) == 150 - 24 and not set(first.text) & set(second.text) and server.calls == 24


def test_suggest_seeks_out_a_missing_label_and_unsure_rows():
    train = [row for row in TASK.examples[:100] if row.label != "account"]
    texts = list(RIGHT)[100:]
    sheet = suggest(TAXONOMY, texts, 20, trainset=train)
    assert sheet.why.iloc[0] == "may be account, which has few rows" and RIGHT[sheet.text.iloc[0]] == "account"
    every = suggest(TAXONOMY, texts, len(texts), trainset=train)
    wrong = [(each.predicted_label != each.text.map(RIGHT)).mean() for each in (sheet, every)]
    assert wrong[0] > 2 * wrong[1]


def test_suggest_reads_any_number_of_rows_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(suggesting, "_POOL_ROWS", 100)
    suggest(LABELS, ["a", "b"], 1, embedder=None)
    peaks = []
    for count in (2000, 20_000):
        tracemalloc.start()
        sheet = suggest(LABELS, (f"Row {n} " * 20 for n in range(count)), 10, embedder=None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0] and sheet.index.max() > 10_000
    with pytest.raises(DataError, match="no row left"):
        suggest(LABELS, [" "])


def flipped(examples, places, labels):
    others = itertools.cycle(labels)
    return [
        row.copy(label=next(label for label in others if label != row.label)) if place in places else row
        for place, row in enumerate(examples)
    ]


def test_audit_ranks_flipped_rows_first_with_their_right_label():
    places = range(0, 200, 10)
    sheet = audit(Classifier(TAXONOMY), flipped(TASK.examples[:200], places, TAXONOMY))
    assert len(set(sheet.index[:20]) & set(places)) >= 19 and sheet.chance_wrong.is_monotonic_decreasing
    assert (sheet.likelier_label == sheet.text.map(RIGHT))[:20].mean() >= 0.9 and not sheet.attrs["same_labels"]


def test_audit_finds_two_labels_that_are_one(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(FOLDER / "answers.csv")
    frame.loc[(frame.label == "billing") & (frame.index % 2 == 0), "label"] = "payments"
    frame.loc[5, "label"] = "fault" if frame.label[5] != "fault" else "advice"
    frame.to_csv("rows.csv", index=False)
    Classifier([*TAXONOMY, "payments"]).save("saved.json")
    code, output, _ = cli("audit", "saved.json", "rows.csv")
    assert code == 0 and output.startswith("Row 7:") and output.count("seem to be one") == 1
    assert "'billing' and 'payments' seem" in output and pd.read_excel("audit.xlsx").text[0] == frame.text[5]


def test_several_labels(server):
    train, program = several(25), Classifier(LABELS, multi_label=True)
    train[1] = train[1].copy(label=["hike"])
    top = audit(program, train, embedder=None).iloc[0]
    assert (top.name, top.likelier_label) == (1, "food")
    assert len(suggest(program, [row.text for row in several(9, start=50)], 5, trainset=train, embedder=None)) == 5


def test_a_compile_names_a_wrong_label_and_does_not_show_it(server, program):
    def script(seen):
        is_shown = f"Label: {gold_of(seen.row)}\n" in seen.text
        return gold_of(seen.row) if is_shown or "Examples" not in seen.text else "boat"

    server.script, train = script, rows(12)
    train[2] = train[2].copy(label="food")
    with pytest.warns(CompileWarning, match=r"mislabelled, and not shown as examples: row 3 \(food; likelier hike\)\."):
        CodebookSearch().compile(program, trainset=train)
    with_examples = [seen for seen in server.seen if "Examples" in seen.text]
    assert len(with_examples) >= 96 and not [seen for seen in with_examples if train[2].text in seen.head]


def test_audit_uses_the_answers_that_the_classifier_remembers(server, program):
    server.script = scorer()
    train = flipped(opaque_rows(12), [7], LABELS)
    with pytest.warns(CompileWarning, match="row 8"):
        compiled = Calibrate(embedder=None).compile(program, trainset=train)
    calls = server.calls
    assert audit(compiled, train, embedder=None).index[0] == 7 and server.calls == calls
