"""Several labels a row, or none. The contract suite runs on them too. The fake world says nothing about real F1."""

import asyncio
import csv
import json
import pickle
import random

import dspy
import numpy as np
import openai
import pandas as pd
import pytest
from batch_server import batch_server, finish
from conftest import ROOT, model_flags
from hypothesis import given
from hypothesis import strategies as st
from server import Reply
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from world import CLUES, LABELS, SEED, several

from labelwright import Classifier, Task, compare, evaluate, load
from labelwright.errors import DataError, SavedFileError
from labelwright.fitting.head import MODEL, Evidence
from labelwright.fitting.sets import set_confidence, train_set_head
from labelwright.fitting.thresholds import review_threshold
from labelwright.integrations import openai_batch
from labelwright.integrations.sklearn import PromptClassifier
from labelwright.modules.evidence.answers import AnswerReader
from labelwright.optimizers import Calibrate, CodebookSearch, Distill
from labelwright.studies import html_report
from labelwright.studies.peers import is_right
from labelwright.tasks.metrics import Scores
from labelwright.tasks.targets import label_set
from labelwright.tasks.taxonomy import Taxonomy

SETS = st.sets(st.sampled_from("abcd")).map(label_set)


def knowing(seen):
    labels = [label for label, clue in CLUES.items() if clue in seen.row]
    return Reply(json.dumps({"labels": labels}), chances={each: 0.45 if each in labels else 0.02 for each in LABELS})


@pytest.fixture
def program(server):
    server.script = knowing
    return Classifier(LABELS, SEED, multi_label=True)


@given(st.lists(st.tuples(SETS, SETS), min_size=1, max_size=30))
def test_scores_equal_scikit_learns(pairs):
    gold, predicted = map(list, zip(*pairs, ("ab", "a"), strict=True))
    scores = Scores(list(map(tuple, gold)), list(map(tuple, predicted)))
    tables = list(map(MultiLabelBinarizer().fit(gold + predicted).transform, (gold, predicted)))
    for average in ("micro", "macro", "weighted"):
        assert getattr(scores, f"{average}_f1") == pytest.approx(f1_score(*tables, average=average, zero_division=0))
    assert scores.accuracy == pytest.approx(accuracy_score(*tables))


def test_an_unreadable_answer_is_not_an_empty_one():
    scores = Scores([(), ()], [(), None])
    assert (scores.accuracy, scores.invalid) == (0.5, 1)


@pytest.mark.parametrize(
    "cells",
    [
        ["a;b", "b", "", "c"],
        ["B | a", "b", "(none)", "c;"],
        ["a, b", "b", None, "c"],
        ["a\nb", "b", "[]", "['c']"],
        [["b", "a", "a"], ("b",), [], np.array(["c"])],
        [{"a": 1, "b": 0.9, "c": 0}, {"b": 1}, {"a": 0}, {"c": True}],
    ],
)
def test_cells_as_people_write_them(cells):
    task = Task.from_frame(pd.DataFrame({"text": list("wxyz"), "label": cells}), multi_label=True)
    assert [[label.lower() for label in sorted(row.label, key=str.lower)] for row in task.examples] == [
        ["a", "b"],
        ["b"],
        [],
        ["c"],
    ]
    assert task.multi_label and len(task.labels) == 3


def test_a_comma_inside_a_label_stays():
    frame = pd.DataFrame({"text": list("xyz"), "label": ["Food, drink;Energy", "Energy,Banks", "Banks"]})
    assert Task.from_frame(frame, multi_label=True).labels == ["Banks", "Energy", "Food, drink"]
    known = Task.from_frame(
        frame[1:].assign(label=["Food, drink", "Banks"]), multi_label=True, labels=["Food, drink", "Banks"]
    )
    assert known.examples[0].label == ["Food, drink"]


def test_a_file_that_seems_only_partly_labelled_says_so(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\nv,a;b\nw,\nx,\n```\n")
    with pytest.warns(UserWarning) as said:
        assert len(Task.from_file(tmp_path / "rows.csv", multi_label=True).examples) == 3
    assert "not labelled yet: row 3, 4" in str(said[-1].message)


def test_one_hot_columns():
    frame = pd.DataFrame({"text": list("xyz"), "a": ["1e+00", 0.0, 1], "b": ["x", "", None], "c": [False] * 3})
    task = Task.from_frame(frame, label=["a", "b", "c"], multi_label=True)
    assert task.labels == ["a", "b", "c"] and [row.label for row in task.examples] == [["a", "b"], [], ["a"]]
    with pytest.raises(DataError, match="row 2: the label column 'a' must hold 1 or 0"):
        Task.from_frame(frame.assign(a=[1, 7, 0]), label=["a", "b"], multi_label=True)


def test_a_single_label_compile_of_lists_stops_and_says_so(server):
    with pytest.raises(DataError, match="--multi-label"):
        Task.from_file(ROOT / "tests/inputs/multi.csv")
    assert len(Task.from_file(ROOT / "tests/inputs/multi.csv", multi_label=True).labels) == 2
    for label in (["boat", "food"], "boat;food"):
        with pytest.raises(DataError, match="multi_label=True"):
            Calibrate().compile(Classifier(LABELS), trainset=[dspy.Example(text="x", label=label).with_inputs("text")])
    assert server.calls == 0


@pytest.mark.parametrize(
    ("reply", "labels"),
    [
        ('{"labels": ["food", "boat", "boat"]}', ("boat", "food")),
        ('```json\n{"reasoning": "not [hike]", "labels": ["Boat"]}\n```', ("boat",)),
        ("['hike', 'food']", ("food", "hike")),
        ("Labels: boat, hike", ("boat", "hike")),
        ('{"labels": []}', ()),
        ("None.", ()),
        ('{"labels": ["boat", "spa"]}', None),
        ('{"labels": ["boat", "fo', None),
        ("It is not boat", None),
        ("", None),
    ],
)
def test_replies(reply, labels):
    assert AnswerReader(LABELS).read_several(reply) == labels


def test_one_call_a_row_in_every_interface(program, server, tmp_path):
    compiled = CodebookSearch().compile(program, trainset=several(10))
    compiled.save(tmp_path / "saved.json")
    loaded, before, text = load(tmp_path / "saved.json"), server.calls, "We sail and taste"
    export = loaded.export()
    completion = server.complete(export.request(text))[1]
    answers = [
        compiled(text=text),
        asyncio.run(loaded.acall(text=text)),
        loaded.predict_many([text])[0],
        export.read(completion, text),
    ]
    assert server.calls == before + 4 and server.seen[-1].schema["properties"]["labels"]["items"]["enum"] == LABELS
    assert all(each.labels == ["boat", "food"] and each.probabilities == answers[0].probabilities for each in answers)
    assert answers[0].probabilities["boat"] + answers[0].probabilities["food"] > 1.2 and not answers[0].needs_review
    frame = loaded.predict_many(["We rest", " "]).to_frame()
    assert frame.labels[0] == [] and frame.needs_review.tolist() == [False, True] and "label" not in frame
    assert "boat" in html_report(compiled).html
    with pytest.raises(SavedFileError, match="multi_label"):
        Classifier(LABELS).load(tmp_path / "saved.json")


def test_parents(program):
    labels = Taxonomy(dict.fromkeys(LABELS, ""), {"boat": "outdoors", "hike": "outdoors"})
    program = Classifier(labels, multi_label=True)
    assert program(text="We sail, climb and taste").parent == ["food", "outdoors"]
    assert evaluate(program, several()).parents.micro_f1 == 1


def test_dspys_own_teleprompters_and_compare(program):
    shown = dspy.BootstrapFewShot(is_right, max_bootstrapped_demos=2, max_labeled_demos=4).compile(
        program, trainset=several()
    )
    assert shown.prompt.count('Labels: ["') + shown.prompt.count("Labels: []") == 4
    table = compare(program, Task(LABELS, several(12)), [Calibrate(embedder=None)], chain_of_thought=False)
    assert table.weighted_f1.tolist() == [1, 1]


def test_the_command_line(program, server, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row.text, ";".join(row.label)) for row in several(10))])
    assert "--multi-label" in cli("compile", "rows.csv", *model_flags(server))[2]
    assert cli("compile", "rows.csv", "--multi-label", *model_flags(server))[0] == 0
    assert "micro F1 1.000" in cli("evaluate", "classifier.json", "rows.csv", *model_flags(server))[1]
    assert cli("predict", "classifier.json", "rows.csv", *model_flags(server))[0] == 0
    again = Task.from_file("rows.labelled.csv", label="predicted_label", multi_label=True)
    assert [row.label for row in again.examples] == [row.label for row in several(10)]


@pytest.mark.parametrize("as_matrix", [True, False])
def test_scikit_learn(as_matrix, program):
    texts, lists = [row.text for row in several()], [row.label for row in several()]
    y = pd.DataFrame(MultiLabelBinarizer().fit_transform(lists), columns=LABELS) if as_matrix else lists
    fitted = pickle.loads(pickle.dumps(PromptClassifier(Calibrate(embedder=None)).fit(texts, y)))
    assert fitted.predict(texts).tolist() == (y.to_numpy().tolist() if as_matrix else lists)
    assert fitted.predict_proba(texts).shape == (24, 4) and list(fitted.classes_) == LABELS


def test_distilling(program, serve, tmp_path):
    rng = random.Random(0)

    def texts(count):
        return [
            f"Day {rng.getrandbits(20)}: we " + " and ".join(rng.sample([*CLUES.values(), "rest"], rng.randint(1, 2)))
            for _ in range(count)
        ]

    teacher = Calibrate(embedder=None).compile(program, trainset=several(10))
    seen, fresh = texts(900), texts(200)
    Distill(embedder=None).compile(teacher, trainset=several(10), unlabelled=seen).save(tmp_path / "cheap.json")
    cheap = load(tmp_path / "cheap.json")
    for rows in (fresh, seen):
        ours, theirs = cheap.predict_many(rows), teacher.predict_many(rows)
        assert np.mean([a.labels == b.labels for a, b in zip(ours, theirs, strict=True)]) >= 0.95
        assert ours.cost.calls < len(rows) / 4 and all(each.probabilities for each in ours)
    batches, rows = batch_server(serve, knowing), [*fresh[:20], *seen[:20], "Something else: we sail"]
    how = {"client": openai.OpenAI(base_url=batches.url, api_key="k"), "lm": batches.lm()}
    openai_batch.submit(cheap, rows, tmp_path / "job", **how)
    finish(batches, batches.batches[0])
    assert openai_batch.collect(tmp_path / "job", **how) == cheap.predict_many(rows)


def simulated(rng, rows, shares, recall=0.8):
    """A model that finds each label this often and adds a few, and words that tell a little."""
    gold = rng.random((rows, len(shares))) < shares
    votes = np.where(gold, rng.random(gold.shape) < recall, rng.random(gold.shape) < 0.1 * shares)
    return {MODEL: votes.astype(float), "words": gold * (shares > 0.05) + rng.normal(size=gold.shape)}, gold


def test_probabilities_are_calibrated_and_a_rare_label_is_still_found():
    rng, shares, gaps, recalls = np.random.default_rng(0), np.array([0.4, 0.3, 0.2, 0.1, 0.1, 0.02, 0.01]), [], []
    for _ in range(40):
        head = train_set_head(*simulated(rng, 100, shares))[0]
        tables, gold = simulated(rng, 3000, shares)
        chosen, chances = head.choose(Evidence(tables, np.zeros(3000)))
        bins = (chances * 5).astype(int).ravel()
        gaps.append(np.abs(np.bincount(bins, (chances - gold).ravel())).sum() / gold.size)
        recalls.append((chosen & gold).sum(0) / gold.sum(0))
    assert np.mean(gaps) < 0.025 and np.mean(recalls, axis=0).min() > 0.7


def test_the_wanted_precision_holds_for_whole_sets():
    rng, shares, precisions = np.random.default_rng(0), np.array([0.4, 0.3, 0.2]), []
    for _ in range(100):
        tables, gold = simulated(rng, 300, shares, recall=0.9)
        head, chosen, chances = train_set_head(tables, gold)
        threshold = review_threshold(
            set_confidence(chosen, chances), (chosen == gold).all(1), np.zeros(300, dtype=int), np.ones(1), 0.85
        )
        tables, gold = simulated(rng, 5000, shares, recall=0.9)
        chosen, chances = head.choose(Evidence(tables, np.zeros(5000)))
        if threshold is not None:
            precisions.append((chosen == gold).all(1)[set_confidence(chosen, chances) >= threshold].mean())
    assert len(precisions) > 50 and np.sum(np.array(precisions) < 0.85) <= 5
