import json
import sys
import types
import unicodedata
from collections import Counter

import dspy
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from labelwright import Task
from labelwright.errors import DataError
from labelwright.studies.holdout import trial
from labelwright.tasks.metrics import Scores
from labelwright.tasks.public import load_public
from labelwright.tasks.splits import input_key
from labelwright.tasks.task import DataWarning

CLEAN = [
    ("Sail, then swim", "NA"),
    ('A "big"\nlunch; wine', "007"),
    ("寺めぐり", "None"),
    ("Hike", "1"),
    ("Spa", "null"),
]
QUOTED = [('"' + text.replace('"', '""') + '"', label) for text, label in CLEAN]


def pairs(task):
    return [(row.text, row.label) for row in task.examples]


def delimited(separator=",", header="text{}label", line="{0}{2}{1}", newline="\n"):
    return "\n".join([header.format(separator), *(line.format(*row, separator) for row in QUOTED), ""]).replace(
        "\n", newline
    )


@pytest.mark.parametrize(
    "content",
    [
        delimited(),
        delimited(";"),
        delimited("\t"),
        delimited(", "),
        "\ufeff" + delimited(newline="\r\n"),
        delimited(newline="\r"),
        delimited(line="{0},{1}\n\n,"),
        'Tours, "2026", with text\n\n' + delimited(";"),
        "sep=;\n" + delimited(";"),
        delimited(header=" Text {} LABEL "),
        delimited(header='"text"{}"label"'),
        delimited(header="id,label,notes,text,,", line="7,{1},,{0},,"),
    ],
)
def test_delimited_files_as_people_save_them(content, tmp_path):
    (tmp_path / "rows.csv").write_bytes(content.encode())
    assert pairs(Task.from_file(tmp_path / "rows.csv")) == CLEAN


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "xlsx", "frame"])
def test_other_formats(suffix, tmp_path):
    path, frame = tmp_path / f"rows.{suffix}", pd.DataFrame(CLEAN, columns=["Text", "Label "])
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Read me"])
        sheet = book.create_sheet()
        for row in [["Title"], [], [None, "Text", "Label"], *([None, t, 1.0 if n == "1" else n] for t, n in CLEAN)]:
            sheet.append(row)
        book.save(path)
    elif suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=suffix == "jsonl")
    assert pairs(Task.from_frame(frame) if suffix == "frame" else Task.from_file(path)) == CLEAN


def test_spellings_of_one_label_merge():
    labels = ["Café", "Café", " café ", unicodedata.normalize("NFD", "CAFÉ"), "Boat  trip", "boat trip"]
    assert Task.from_frame(pd.DataFrame({"text": list("abcdef"), "label": labels})).labels == ["Boat trip", "Café"]


def test_problem_rows_are_reported_by_number(tmp_path):
    (tmp_path / "rows.csv").write_text("Title\ntext,label\na,x\n,x\n\nb,\nA ,y\n")
    with pytest.warns(DataWarning):
        task = Task.from_file(tmp_path / "rows.csv")
    assert [problem.split(": ")[1] for problem in task.problems] == ["row 4", "row 6", "rows 3 and 7"]
    assert pairs(task) == [("a", "x"), ("A", "y")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\ncafé,x".encode("cp1252"), "--encoding"),
        ("a.csv", "text,label\na,x".encode("utf-16"), "--encoding"),
        ("a.csv", b"My title\nbody;kind\na;x", "no column 'text'. Its columns are: 'body', 'kind'"),
        ("a.csv", b"text,label\nhello, world,x", "row 2 has 3 cells"),
        ("a.csv", b'text,label\na,x\n"b,y\nc,z', "quotation mark after row 2"),
        ("a.csv", b"text,label,label\na,x,y", "2 columns named 'label'"),
        ("a.csv", b"", "no rows"),
        ("a.csv", b"text,label\na,x\nb,x", "at least 2 labels"),
        ("a.csv", b"text,label\n" + b"a" * 1_000_001 + b",x", "row 2.*limit is 1,000,000"),
        ("a.jsonl", b'{"text": "a", "label": "x"}\n{"text"', "line 2 is not JSON"),
        ("a.jsonl", b'{"text": "a", "label": ["x", "y"]}', "row 1: a row must have one label"),
        ("a.json", b"3", "list of objects"),
        ("a.xlsx", b"junk", "cannot read"),
        ("a.parquet", b"junk", "cannot read"),
        ("a.doc", b"", "must end in"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_name_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        Task.from_file(tmp_path / name)


def test_a_named_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes("text,label\ncafé,x\nb,y".encode("utf-16"))
    assert pairs(Task.from_file(tmp_path / "a.csv", encoding="utf-16"))[0] == ("café", "x")


def test_multiple_choice_from_columns(tmp_path):
    (tmp_path / "a.csv").write_text("q,one,two,three,answer\nWhich?,Paris,Lyon,,lyon\nWhen?,Now,Soon,Late,c\n")
    task = Task.from_file(tmp_path / "a.csv", text="q", label="answer", options=["one", "two", "three"])
    assert task.labels == ["A", "B", "C"] and pairs(task) == [("Which?", "B"), ("When?", "C")]
    assert task.examples[0].inputs().options == {"A": "Paris", "B": "Lyon"}


examples = st.lists(
    st.builds(
        lambda text, label: dspy.Example(text=text, label=label).with_inputs("text"),
        st.text("abAB ", max_size=3),
        st.sampled_from("xyz"),
    ),
    min_size=1,
    max_size=40,
)


@given(examples, st.integers(1, 5), st.integers(0, 9))
def test_no_text_lands_on_both_sides(rows, size, seed):
    train, test = Task(list("xyz"), rows).split(size, seed)
    assert max(Counter(row.label for row in train).values()) <= size
    split = trial(Task([], rows), size, size, seed)
    for one, other in [(train, test), (split.kept, split.test)]:
        assert not set(map(input_key, one)) & set(map(input_key, other))
        assert set(map(input_key, one + other)) == set(map(input_key, rows))


def test_a_rare_label_keeps_a_test_row():
    labels = ["common"] * 9 + ["rare"] * 3 + ["single"]
    task = Task.from_frame(pd.DataFrame({"text": list(map(str, range(13))), "label": labels}))
    train, test = task.split(per_label=4)
    assert Counter(row.label for row in train) == {"common": 4, "rare": 2, "single": 1}
    assert Counter(row.label for row in test) == {"common": 5, "rare": 1}
    assert task.split(4, seed=0) == (train, test) != task.split(4, seed=1)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([*"abcd", None])), min_size=1), st.booleans())
def test_metrics_equal_scikit_learns(answers, is_weighted):
    gold, predicted = map(list, zip(*answers, strict=True))
    shares = {"a": 0.7, "b": 0.2, "c": 0.1} if is_weighted else None
    scores, named = Scores(gold, predicted, shares), [label or "?" for label in predicted]
    weights = shares and [shares[label] / gold.count(label) for label in gold]
    labels = sorted({*gold, *named} - {"?"})
    options = {"labels": labels, "sample_weight": weights, "zero_division": 0}
    assert scores.weighted_f1 == pytest.approx(metrics.f1_score(gold, named, average="weighted", **options))
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(gold, named, average="macro", **options))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(gold, named, sample_weight=weights))
    expected = metrics.precision_recall_fscore_support(gold, named, **options)[:3]
    assert np.allclose(scores.per_label[["precision", "recall", "f1"]].T, expected)
    assert (scores.confusion[labels] == metrics.confusion_matrix(gold, named, labels=[*labels, "?"])[:-1, :-1]).all(
        axis=None
    )
    assert scores.confusion.sum(axis=None) == len(gold)


HUB_ROWS = {
    "trec": lambda n: {"text": n, "coarse_label": 3 + len(n) % 2, "fine_label": 0},
    "sst5": lambda n: {"text": n, "label": 0, "label_text": ["neutral", "positive"][len(n) % 2]},
    "race": lambda n: {"article": "Once.", "question": n, "options": list("wxyz"), "answer": "B"},
    "medqa": lambda n: {
        "question": n,
        "answer": "x",
        "options": dict(zip("ABCD", "wxyz", strict=True)),
        "answer_idx": "B",
    },
    "medmcqa": lambda n: {"question": n, "opa": "w", "opb": "x", "opc": "y", "opd": "z", "cop": 1},
}


@pytest.mark.parametrize("name", HUB_ROWS)
def test_the_hubs_column_layouts(name, monkeypatch):
    asked = []

    def load_dataset(split, **options):
        asked.append(split)
        return [HUB_ROWS[name](f"{split} {number}") for number in range(500)]

    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(load_dataset=load_dataset, __spec__=True))
    task = load_public(name)
    assert (len(task.train), len(task.val), len(task.test)) == (100, 50, 450 if name == "sst5" else 400)
    assert asked == ["train", "validation" if name == "medmcqa" else "test"]
    if name in ("trec", "sst5"):
        assert task.labels == {"trec": ["human", "location"], "sst5": ["neutral", "positive"]}[name]
    else:
        assert task.test[0].options[task.test[0].label] == "x" and ("passage" in task.test[0]) == (name == "race")


def test_a_public_task_from_a_folder_keeps_test_rows_out_of_training(tmp_path):
    for split, numbers in [("train", range(200)), ("test", range(40))]:
        rows = [{"question": str(n), "options": {"A": "x", "B": "y"}, "label": "AB"[n % 2]} for n in numbers]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = load_public("medmcqa", tmp_path)
    assert len({row.text for row in task.train + task.val + task.test}) == 190
