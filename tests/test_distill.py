"""Distill, on a fake teacher that counts words. It proves control flow, counts and promises, and nothing of F1."""

import asyncio
import csv
import json
import random
import re
import zlib
from collections import Counter
from pathlib import Path

import dspy
import numpy as np
import openai
import pandas as pd
import pytest
from batch_server import batch_server, finish
from conftest import model_flags, python
from server import Error, Reply
from world import LABELS

from labelwright import Budget, Classifier, Router, evaluate, load
from labelwright.errors import DataError, ModelError, SavedFileError
from labelwright.integrations import openai_batch
from labelwright.integrations.sklearn import PromptClassifier
from labelwright.modules.pricing import price_job
from labelwright.modules.stages import CalibrationWarning, DriftWarning
from labelwright.optimizers import Calibrate, CodebookSearch, Distill
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.studies import html_report

WORDS = {
    "boat": ["sail", "harbour", "ferry", "anchor", "waves"],
    "food": ["taste", "dinner", "cheese", "market", "wine"],
    "hike": ["climb", "summit", "trail", "boots", "ridge"],
    "museum": ["gallery", "painting", "statue", "exhibit", "fresco"],
}


def texts(count, seed=0):
    """Most have three words of one label. One in six has a word each of two, and is a toss-up."""
    rng, made = random.Random(seed), []
    for number in range(count):
        one, other = rng.sample(LABELS, 2)
        words = rng.choices(WORDS[one], k=3) if number % 6 else [rng.choice(WORDS[one]), rng.choice(WORDS[other])]
        made.append(f"{' '.join(words)} {rng.randrange(10**6)}")
    return made


def truth(text):
    found = [label for word in text.split() for label, own in WORDS.items() if word in own] or ["boat"]
    return found[zlib.crc32(text.encode()) % len(found)]


def answering(label_of):
    def script(seen):
        label, offered = label_of(seen.row), seen.schema["properties"]["label"]["enum"]
        return Reply(json.dumps({"label": label}), chances={each: 0.91 if each == label else 0.02 for each in offered})

    return script


def labelled(count, seed=1):
    return [dspy.Example(text=text, label=truth(text)).with_inputs("text") for text in texts(count, seed)]


def distill(**options):
    return Distill(**{"embedder": None, "max_asked": 700, **options})


POOL, FRESH = texts(1500), texts(600, seed=2)


@pytest.fixture
def teacher(server):
    server.script = answering(truth)
    return server


@pytest.fixture
def cheap(teacher, program):
    return distill().compile(program, unlabelled=POOL)


def test_most_rows_need_no_call_and_agree(cheap, teacher, program):
    report, asked = cheap.report, teacher.calls
    assert report.cost.calls == asked <= 700 and program.cascade is None
    assert max(Counter(seen.row for seen in teacher.seen).values()) == 1
    predictions = cheap.predict_many(FRESH)
    sent = sum(each.answered_by == "model" for each in predictions)
    assert sent == teacher.calls - asked < 0.2 * len(FRESH)
    assert np.mean([each.label == truth(text) for each, text in zip(predictions, FRESH, strict=True)]) >= 0.95
    assert report.distillation.chosen.sent_share == pytest.approx(sent / len(FRESH), abs=0.06)
    assert report.usd_per_1000_rows == pytest.approx(1000 * predictions.cost.usd / len(FRESH), rel=0.4)
    saved = report.seed_bill.usd_per_1000 - report.usd_per_1000_rows
    assert report.distillation.pays_off_after_rows == pytest.approx(1000 * report.cost.usd / saved, abs=1)
    assert "Agreement is not accuracy" in repr(report) and "dollars for a million rows" in html_report(cheap).html


def test_it_asks_about_the_rows_that_the_student_is_unsure_of_and_stops_when_more_do_not_help(teacher, program):
    cheap = Distill(embedder=None, max_asked=5000).compile(program, unlabelled=texts(6000))
    bill = cheap.report.cost.by("phase", "round")
    first, second = bill[bill.phase == "teach"].calls[:2]
    is_toss_up = [len(seen.row.split()) == 3 for seen in teacher.seen[first : first + second]]
    assert np.mean(is_toss_up) > 0.8 and teacher.calls < 2500


def test_no_text_is_asked_about_again(cheap, teacher, tmp_path):
    cheap.save(tmp_path / "saved.json")
    loaded = load(tmp_path / "saved.json")
    loaded.predict_many(POOL)
    assert max(Counter(seen.row for seen in teacher.seen).values()) == 1
    assert not any(text in (tmp_path / "saved.json").read_text() for text in POOL)
    calls = teacher.calls
    distill().compile(loaded, unlabelled=POOL)
    assert teacher.calls - calls < 200


def test_it_resumes_and_keeps_to_a_budget(teacher, program, tmp_path):
    teacher.fault = lambda seen: Error(401) if teacher.calls > 350 else None
    with pytest.raises(ModelError):
        distill(run_dir=tmp_path).compile(program, unlabelled=POOL)
    teacher.fault, teacher.calls = lambda seen: None, 0
    resumed = distill(run_dir=tmp_path).compile(program, unlabelled=POOL)
    assert teacher.calls <= 350 and resumed.dump_state() == distill().compile(program, unlabelled=POOL).dump_state()
    teacher.calls = 0
    with pytest.warns(CompileWarning, match="budget limited"):
        capped = distill(budget=Budget(calls=400)).compile(program, unlabelled=POOL)
    assert capped.cascade and teacher.calls <= 400 and capped.report.stop_reason == "budget"


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, POOL[:150], "at least 197 different unlabelled rows"),
        ({}, POOL[:20] * 50, "it may use 20"),
        ({"agreement": 0.99}, POOL, "at least 997"),
        ({"budget": Budget(calls=100)}, POOL, "the budget pays for about 100"),
    ],
)
def test_too_few_rows_cost_nothing_and_it_says_how_many(options, rows, message, teacher, program):
    with pytest.warns(CompileWarning, match=message):
        result = distill(**options).compile(program, unlabelled=rows)
    assert result.dump_state() == program.dump_state() and teacher.calls == 0


def test_it_steps_aside_where_words_tell_nothing(teacher, program):
    teacher.script = answering(lambda text: LABELS[zlib.crc32(text.encode()) % 4])
    with pytest.warns(CompileWarning, match="could answer only about"):
        result = Distill(embedder=None).compile(program, unlabelled=texts(3000))
    assert result.dump_state() == program.dump_state() and result.report.stop_reason == "refused"
    assert teacher.calls <= 1000


def test_a_rare_label_that_cannot_be_learnt_keeps_its_recall(teacher):
    """Nothing that a student can see sets these 2% of the rows apart from the boats."""

    def with_fraud(text):
        return "fraud" if truth(text) == "boat" and zlib.crc32(text[::-1].encode()) % 100 < 8 else truth(text)

    teacher.script = answering(with_fraud)
    cheap = distill(max_asked=1500).compile(Classifier([*LABELS, "fraud"]), unlabelled=POOL)
    frauds = [text for text in texts(5000, seed=3) if with_fraud(text) == "fraud"]
    assert cheap.cascade and np.mean([each.label == "fraud" for each in cheap.predict_many(frauds)]) > 0.85


def test_a_row_unlike_any_seen_goes_to_the_model(teacher, program):
    cheap = Distill(max_asked=400).compile(program, unlabelled=POOL[:600])
    strange = ["帆船で港へ", "Reset my password and sail ferry anchor through the two-factor login of my bank", "?!"]
    assert {each.answered_by for each in cheap.predict_many(strange)} == {"model"}
    assert np.mean([each.answered_by == "local" for each in cheap.predict_many(FRESH[:100])]) > 0.7


def test_a_drift_sends_the_rest_to_the_model(cheap, teacher):
    cheap.predict_many(FRESH)
    assert not cheap.monitor.has_drifted and 3 < cheap.monitor.checked < 40 and cheap.monitor.agreement > 0.85
    teacher.script = answering(lambda text: LABELS[LABELS.index(truth(text)) - 1])
    with pytest.warns(DriftWarning, match="the rest go to the model"):
        predictions = cheap.predict_many(texts(1200, seed=4))
    assert {each.answered_by for each in predictions[600:]} == {"model"} and cheap.monitor.has_drifted
    assert cheap(text=FRESH[1]).answered_by == "model"
    cheap.monitor.reset()
    assert cheap(text=FRESH[1]).answered_by == "local"


def test_a_student_holds_only_for_its_teacher(cheap, teacher, tmp_path):
    assert cheap(text=FRESH[1]).answered_by == "local"
    with pytest.warns(CalibrationWarning):
        for call in ({"lm": teacher.lm("openai/gpt-4.1")}, {"demos": labelled(1)}):
            assert cheap(text=FRESH[1], **call).answered_by == "model"
    with pytest.warns(CompileWarning, match="student is dropped"):
        assert Calibrate(embedder=None).compile(cheap, trainset=labelled(24)).cascade is None
    state = cheap.dump_state()
    state["cascade"]["least_margins"][0] = 0
    (tmp_path / "saved.json").write_text(json.dumps(state))
    with pytest.raises(SavedFileError, match="voids its certificate"):
        load(tmp_path / "saved.json")


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_precision_holds_for_local_answers_too(is_reloaded, teacher, program):
    """The student would take 4% of all rows for sure and wrongly, which this precision cannot afford."""
    shares, train = dict.fromkeys(LABELS, 1), labelled(400)
    gated = Calibrate(precision=0.97, label_shares=shares, embedder=None).compile(program, trainset=train)
    gated = Classifier.from_state(gated.dump_state()) if is_reloaded else gated
    cheap = distill(label_shares=shares).compile(gated, trainset=train, unlabelled=POOL)
    result = evaluate(cheap, labelled(1000, seed=5))
    passed = [(g, each) for g, each in zip(result.gold, result.predictions, strict=True) if not each.needs_review]
    assert np.mean([gold == each.label for gold, each in passed]) >= 0.97 > result.accuracy - 0.02
    assert sum(each.answered_by == "local" for _, each in passed) > 500
    assert any(each.needs_review and each.answered_by == "local" for each in result.predictions)
    assert cheap.report.best_score == pytest.approx(result.weighted_f1, abs=0.03) and cheap.report.seed_score == 1
    with pytest.warns(CompileWarning, match="without labelled rows"):
        assert distill().compile(gated, unlabelled=POOL).cascade is None


def test_held_out_rows_never_teach(teacher, program):
    held_out = [dspy.Example(text=text, label=truth(text)).with_inputs("text") for text in POOL[:60]]
    cheap = distill().compile(program, unlabelled=POOL, testset=held_out)
    taught = teacher.seen[: cheap.report.cost.by("phase").set_index("phase").calls["teach"]]
    assert not {seen.row for seen in taught} & set(POOL[:60]) and len(cheap.report.held_out_after.gold) == 60
    assert sum(each.answered_by == "local" for each in cheap.report.held_out_after.predictions) > 45


def test_a_common_text_counts_in_the_certificate_though_it_is_labelled(teacher, program):
    common = dspy.Example(text="taste dinner wine", label="boat").with_inputs("text")
    cheap = distill().compile(program, trainset=[*labelled(40), common], unlabelled=POOL + [common.text] * 400)
    assert cheap.cascade and cheap(text=common.text).label == "food"


def test_corrected_labels_are_the_ones_that_count(teacher, program):
    compiled = Calibrate(embedder=None).compile(program, trainset=labelled(40))
    corrected = [row.copy(label=random.Random(row.text).choice(LABELS)).with_inputs("text") for row in labelled(40)]
    assert distill().compile(compiled, trainset=corrected, unlabelled=POOL).report.seed_score < 0.6


def test_a_label_with_no_rows_needs_review_when_it_is_answered_locally(teacher):
    shares, train = dict.fromkeys(LABELS, 1), labelled(200)
    teacher.script = answering(lambda text: "extra" if "sauna" in text else truth(text))
    gated = Calibrate(precision=0.9, label_shares=shares, embedder=None).compile(
        Classifier([*LABELS, "extra"]), trainset=train
    )
    cheap = distill().compile(gated, trainset=train, unlabelled=POOL + [f"sauna steam {n}" for n in range(300)])
    answers = cheap.predict_many(f"sauna steam {n}" for n in range(300, 320))
    assert any(each.answered_by == "local" for each in answers) and all(each.needs_review for each in answers)
    calls = teacher.calls
    with pytest.warns(CompileWarning, match="cannot vouch"):
        distill(label_shares=shares).compile(gated, trainset=train[:20], unlabelled=POOL)
    assert teacher.calls - calls <= 20


def test_the_same_model_under_another_name_keeps_its_student(cheap, teacher, tmp_path):
    cheap.save(tmp_path / "saved.json")
    loaded = load(tmp_path / "saved.json", lm=teacher.lm("openai/gpt-4o-mini-2024-07-18"), same_model=True)
    assert loaded(text=FRESH[1]).answered_by == "local"


def test_every_interface_gives_the_same_predictions(serve, program, tmp_path):
    server = batch_server(serve, answering(truth))
    lm, client = server.lm(model_type="chat"), openai.OpenAI(base_url=server.url, api_key="k")
    router = Router({"a": program, "b": Classifier(LABELS)})
    router.set_lm(lm)
    with pytest.warns(CompileWarning, match="b: not distilled"):
        routed = distill().compile(router, unlabelled=({"text": text, "group": "a"} for text in POOL))
    routed.save(tmp_path / "saved.json")
    cheap, rows = routed.classifiers["a"], [*FRESH[:150], *POOL[:10]]
    direct = [cheap(text=text).toDict() for text in rows]
    counted = cheap.monitor.rows
    assert {each["answered_by"] for each in direct} == {"local", "model"}

    def same(predictions):
        return [each.toDict() for each in predictions] == direct

    assert same(load(tmp_path / "saved.json", lm=lm).predict_many({"text": text, "group": "a"} for text in rows))
    assert same(asyncio.run(cheap.apredict_many(rows)))
    export, create = cheap.export(), client.chat.completions.create
    assert same(export.known(text) or export.read(create(**export.request(text)), text=text) for text in rows)
    assert cheap.monitor.rows == 3 * counted
    openai_batch.submit(cheap, rows, tmp_path / "job", client=client)
    finish(server, server.batches[0])
    collected = openai_batch.collect(tmp_path / "job", client=client, lm=lm)
    assert same(collected) and collected.cost.calls < 40
    model = PromptClassifier(lm=lm).fit(LABELS, LABELS)
    model.program_ = cheap
    assert model.predict(rows).tolist() == [each["label"] for each in direct]
    code = "import sys, labelwright; labelwright.load(sys.argv[1]); print({'scipy', 'pandas'} & set(sys.modules))"
    assert python(code, tmp_path / "saved.json").strip() == "set()"


def test_scikit_learn_passes_unlabelled_rows_on(teacher):
    train = labelled(24)
    model = PromptClassifier(distill()).fit([row.text for row in train], [row.label for row in train], unlabelled=POOL)
    assert model.program_.cascade and np.allclose(model.predict_proba(FRESH[:20]).sum(1), 1, atol=0.02)


def test_bad_arguments_are_named(teacher, program):
    with pytest.raises(DataError, match="agreement"):
        Distill(agreement=95)
    for rows, message in [("rows.csv", "list of texts"), ([{"body": "x"}], "row 1: .*no input 'body'")]:
        with pytest.raises(DataError, match=message):
            Distill().compile(program, unlabelled=rows)


def write(name, lines):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows(lines)


def test_the_command_line_distills_prices_and_predicts(teacher, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("labelled.csv", [("text", "label"), *((row.text, row.label) for row in labelled(80))])
    write("backlog.csv", [["text"], *([text] for text in POOL[:800])])
    write("new.csv", [["text"], *([text] for text in texts(1500, seed=6))])
    flags = ["--unlabelled", "backlog.csv", "--embedder", "none", "--report", "r.html", *model_flags(teacher)]
    code, output, _ = cli("compile", "labelled.csv", "--method", "calibrate", *flags)
    assert code == 0 and "Agreement is not accuracy" in output and f"Cost: {teacher.calls} calls" in output
    assert "Distilling" in Path("r.html").read_text() and max(Counter(repr(s.body) for s in teacher.seen).values()) == 1
    calls, before = teacher.calls, teacher.usd
    estimate = cli("estimate", "classifier.json", "new.csv", *model_flags(teacher))[1]
    direct, batch = map(float, re.findall(r"\$([\d.]+)", estimate))
    assert teacher.calls == calls and batch == pytest.approx(direct / 2, rel=0.1)
    _, output, errors = cli("predict", "classifier.json", "new.csv", *model_flags(teacher))
    assert direct == pytest.approx(teacher.usd - before, rel=0.15) and errors.startswith("About")
    local = (pd.read_csv("new.labelled.csv").answered_by == "local").sum()
    assert f"{local:,} answered locally" in output and local > 1000


@pytest.mark.parametrize("steps", [[], ["nearest"], ["examples"]])
def test_a_job_is_priced_from_the_models_own_counts(steps, teacher, program):
    """This server's tokens are far from four bytes each, and it caches the fixed text. Rows repeat, and grow."""

    def script(seen):
        def recount(body):
            body["usage"] |= {"input_tokens": len(seen.text) // 2 + 70}

        label = truth(seen.row) if "Examples:" in seen.text else "boat"
        return Reply(label, cached=len(seen.text.partition("Reply with")[0]) // 2, edit=recount)

    def padded(text):
        return text + " and so on" * (zlib.crc32(text.encode()) % 12)

    teacher.script = script
    train = [row.copy(text=padded(row.text)).with_inputs("text") for row in labelled(48)]
    compiled = CodebookSearch(steps=steps, embedder=None).compile(program, trainset=train)
    rows = [padded(text) + " and more" * 10 for text in FRESH] * 3
    price = price_job(Classifier.from_state(compiled.dump_state()), ({"text": row} for row in rows), sample_size=300)
    assert price.is_measured and price.direct.usd == pytest.approx(compiled.predict_many(rows).cost.usd, rel=0.15)
    assert "rough" in str(price_job(program, [{"text": "x"}]))


@pytest.mark.parametrize("rows", [24, 400])
def test_the_default_methods_estimate_is_narrow(rows, teacher, program):
    estimate = CodebookSearch().estimate(program, trainset=labelled(rows), testset=labelled(40, seed=7))
    cost = (
        CodebookSearch(embedder=None)
        .compile(program, trainset=labelled(rows), testset=labelled(40, seed=7))
        .report.cost
    )
    for name in ("calls", "tokens", "usd"):
        low, high = getattr(estimate, name)
        assert low <= getattr(cost, name) <= high <= 4 * low
