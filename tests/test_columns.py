"""Tasks as people have them: several text columns, a taxonomy file, several files, and pandas."""

import copy
import pickle
from pathlib import Path

import joblib
import openpyxl
import pandas as pd
import pytest
from conftest import ROOT, model_flags
from server import Reply
from sklearn.model_selection import cross_val_score
from world import CLUES, LABELS, rows

from labelwright import Classifier, Task, evaluate, load, read_labels
from labelwright.errors import DataError
from labelwright.integrations.ray import _Worker
from labelwright.integrations.sklearn import PromptClassifier
from labelwright.optimizers import APE, Calibrate, CodebookSearch

TAXONOMY = """Name,Description,Parent
boat,on the water,outdoors
food,"eating, drinking",indoors
hike,on foot,Outdoors
museum,,indoors
spa,baths,
"""
TICKETS = pd.DataFrame(
    [{"subject": "" if n % 3 else "Booking", "body": row.text, "queue": row.label} for n, row in enumerate(rows(8))]
)


@pytest.fixture
def reader(server, tmp_path, monkeypatch):
    """Finds the clue anywhere in the row, and is torn between that label and "hike"."""

    def script(seen):
        row = seen.text.rpartition("\n\n")[2]
        label = next((label for label, clue in CLUES.items() if clue in row), "spa")
        return Reply(f'{{"label": "{label}"}}', chances={"hike": 0.3} | {label: 0.6})

    server.script = script
    monkeypatch.chdir(tmp_path)
    Path("taxonomy.csv").write_text(TAXONOMY)
    TICKETS.to_csv("tickets.csv", index=False)
    return server


def test_both_texts_of_a_public_shape_reach_the_model(server):
    path = ROOT / "tests/inputs/two_texts.csv"
    label, *texts = pd.read_csv(path).columns
    task = Task.from_file(path, text=texts, label=label)
    server.script = lambda seen: task.labels[0]
    evaluate(Classifier(task.labels, inputs=task.inputs), task.examples[:1])
    assert all(f'\n{name}: "{task.examples[0][name]}"' in server.seen[0].text for name in texts)


def test_a_taxonomy_in_a_workbook_under_a_title(tmp_path):
    book = openpyxl.Workbook()
    for line in [["Our queues"], [], ["Label", "Definition"], ["Café", "hot  drinks"], [1, None]]:
        book.active.append(line)
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx") == {"Café": "hot drinks", "1": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("queue,about\na,x\nb,y", "no column 'name'"),
        ("name,about\na,x\nb,y", "no column 'description'. Rename one of 'about'"),
        ("name,category\na,x\nb,y", "could each be the name"),
        ("name,description\na,x\nA,y", "row 3: 'A' is listed twice"),
        ("```csv\nname,description\na,x\nb,y\n```", "row 5: there is no label name"),
        ("name,description\na,x\n,y", "row 3: there is no label name"),
    ],
)
def test_an_ambiguous_taxonomy_is_refused(content, message, tmp_path):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_labels(tmp_path / "labels.csv")


def test_labels_with_no_rows_stay_and_parents_are_scored(reader):
    task = Task.from_file("tickets.csv", text=["subject", "body"], label="queue", labels=read_labels("taxonomy.csv"))
    program = Classifier(task.labels, inputs=task.inputs)
    assert len(task.examples) == 32 and "- food: eating, drinking\n" in program.prompt and "- spa" in program.prompt
    CodebookSearch(embedder=None).compile(program, trainset=task.examples).save("saved.json")
    assert load("saved.json")(subject="", body="A nap").parent == "spa"
    answer = program(subject="We sail", body="")
    assert (answer.parent, answer.parent_confidence) == ("outdoors", pytest.approx(0.9))
    reader.script = lambda seen: "hike"
    result = evaluate(program, task.examples)
    assert (result.accuracy, result.parents.accuracy) == (0.25, 0.5)
    with pytest.raises(DataError, match="not among those given: 'museum' in row 5"):
        Task.from_file("tickets.csv", text="body", label="queue", labels=LABELS[:3])


def test_the_command_line_takes_columns_a_taxonomy_several_files_and_a_test_file(reader, cli):
    for name, part in [("a.csv", TICKETS[:12]), ("b.csv", TICKETS[12:26]), ("test.csv", TICKETS[24:])]:
        part.to_csv(name, index=False)
    flags = ["--label", "queue", *model_flags(reader)]
    command = ["compile", "a.csv", "b.csv", "--text", "subject", "--text", "body", "--test", "test.csv"]
    code, _, errors = cli(*command, "--labels", "taxonomy.csv", "--embedder", "none", *flags)
    assert code == 0 and "24 training rows, 8 held out" in errors
    assert "By parent: weighted F1 1.000" in cli("evaluate", "classifier.json", "tickets.csv", *flags)[1]
    TICKETS.rename(columns={"subject": "title"}).to_csv("new.csv", index=False)
    renamed = ["--text", "title", "--text", "body"]
    assert "Weighted F1 1.000" in cli("evaluate", "classifier.json", "new.csv", *renamed, *flags)[1]
    assert cli("predict", "classifier.json", "new.csv", *renamed, *model_flags(reader))[0] == 0
    table = pd.read_csv("new.labelled.csv")
    assert list(table.predicted_label) == list(table.queue) and set(table.predicted_parent) == {"indoors", "outdoors"}
    assert any('subject: "Booking"\nbody: ' in seen.text for seen in reader.seen[-32:])


def test_a_classifier_from_the_taxonomy_alone(reader, cli):
    assert cli("compile", "--labels", "taxonomy.csv", "--text", "subject", "--text", "body")[0] == 0
    assert load("classifier.json")(subject="Hi", body="We taste").parent == "indoors" and reader.calls == 1
    assert "--precision needs" in cli("compile", "--labels", "taxonomy.csv", "--precision", 0.9)[2]
    assert "give a file" in cli("compile")[2]
    pd.DataFrame({"text": [row.text for row in rows(120)]}).to_csv("backlog.csv")
    flags = ["--unlabelled", "backlog.csv", "--embedder", "none", *model_flags(reader)]
    assert cli("compile", "--labels", "taxonomy.csv", *flags)[0] == 0 and load("classifier.json").cascade


def test_frames_go_in_and_come_out(reader):
    frame = TICKETS.rename(columns={"queue": "label"}).replace("", None).set_axis(range(100, 132))
    compiled = Calibrate(embedder=None).compile(
        Classifier(LABELS, inputs=["subject", "body"]), trainset=frame, testset=frame[:4]
    )
    assert evaluate(compiled, frame).accuracy == 1
    predictions = compiled.predict_many(frame)
    assert predictions.to_frame().label.equals(frame.label) and list(pd.DataFrame(predictions).label) == list(
        frame.label
    )
    assert Classifier(LABELS).predict_many(frame.body).to_frame().label.equals(frame.label)
    with pytest.raises(DataError, match="no column 'text'"):
        APE().compile(Classifier(LABELS), trainset=frame)


def test_a_fitted_estimator_is_pickled_with_no_key(reader):
    lm, X = reader.lm(), TICKETS[["subject", "body"]]
    model = PromptClassifier(Calibrate(prompt_model=lm), lm=lm).fit(X, TICKETS.queue)
    joblib.dump(model, "model.joblib")
    assert b"sk-secret" not in pickle.dumps(model) + Path("model.joblib").read_bytes()
    loaded = joblib.load("model.joblib").set_params(lm=lm)
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all() and loaded.score(X, TICKETS.queue) == 1
    assert model.lm is lm is copy.deepcopy(model).lm is model.optimizer.prompt_model
    assert cross_val_score(pickle.loads(pickle.dumps(PromptClassifier(lm=lm))), X, TICKETS.queue, cv=2).min() == 1


def test_a_ray_worker_reads_several_columns(reader):
    import pyarrow as pa

    state = Classifier(LABELS, inputs=["subject", "body"]).dump_state()
    worker = _Worker(state, None, reader.lm(), {"subject": "subject", "body": "body"}, 4)
    assert worker(pa.Table.from_pandas(TICKETS))["predicted_label"].to_pylist() == list(TICKETS.queue)
