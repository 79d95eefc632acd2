"""Calibrate, against fake models whose faults are known."""

import json
import random

import dspy
import numpy as np
import pytest
from server import Reply
from world import LABELS, gold_of, opaque_rows, rows, scorer

from labelwright import Classifier, evaluate, load
from labelwright.errors import DataError
from labelwright.optimizers import APE, Calibrate, CodebookSearch
from labelwright.optimizers.calibration import learning
from labelwright.optimizers.search.optimizer import CompileWarning


def example(text, label):
    return dspy.Example(text=text, label=label).with_inputs("text")


def test_offsets_undo_a_bias_in_one_pass(server):
    server.script, program = scorer(bias=3), Classifier(LABELS, catch_all="other")
    compiled = Calibrate(embedder=None).compile(program, trainset=opaque_rows(10))
    assert server.calls == 40 and {seen.alternatives for seen in server.seen} == {20}
    held_out = opaque_rows(start=20)
    assert evaluate(program, held_out).accuracy < 0.4 and evaluate(compiled, held_out).accuracy > 0.9
    prediction = compiled(text=held_out[1].text)
    assert prediction.confidence == max(prediction.probabilities.values()) and compiled.prompt == program.prompt
    recall = compiled.report.recall
    assert recall.before.food < 0.2 and recall.after.food > 0.8 and list(recall.rows) == [10] * 4


def test_an_embedder_that_does_not_help_is_not_shipped(server, program):
    server.script = scorer(signal=1, noise=1)
    assert not Calibrate().compile(program, trainset=opaque_rows(40)).calibration.local


def wavering(seen):
    """Never names "hike", but gives it away by wavering between "food" and "museum"."""
    rng, gold = random.Random(seen.row), gold_of(seen.row) or "other"
    scores = {name: rng.gauss(0, 0.3) for name in seen.schema["properties"]["label"]["enum"]}
    for name in ("food", "museum") if gold == "hike" else (gold,):
        scores[name] += 6
    weights = np.exp(list(scores.values()))
    chances = dict(zip(scores, weights / weights.sum(), strict=True))
    return Reply(json.dumps({"label": max(scores, key=scores.get)}), chances=chances)


def test_a_mix_reads_the_models_mistakes_and_spares_the_catch_all(server, tmp_path):
    server.script, program = wavering, Classifier(LABELS, catch_all="other")
    compiled = Calibrate(embedder=None).compile(program, trainset=opaque_rows(8))
    compiled.save(tmp_path / "saved.json")
    loaded, held_out = load(tmp_path / "saved.json"), opaque_rows(start=20)
    assert evaluate(program, held_out).accuracy == 0.75 and evaluate(loaded, held_out).accuracy == 1
    assert loaded(text=held_out[2].text) == compiled(text=held_out[2].text)
    assert loaded(text="Guests nap").label == "other"


@pytest.mark.parametrize("bare", [False, True])
def test_a_label_with_no_rows_stands_when_the_model_chooses_it(bare, server):
    """The rows' own words point to another label with great force."""
    server.script = lambda seen: scorer(bias=3, bare=bare)(seen) if "odd" not in seen.row else odd(seen)

    def odd(seen):
        chances = dict.fromkeys(LABELS, 0.19) | {"spa": 0.24}
        return Reply('{"label": "spa"}', chances=None if bare else chances)

    compiled = Calibrate().compile(Classifier([*LABELS, "spa"]), trainset=rows(8))
    assert compiled(text="Outing 9 on which guests climb all day").label == "hike"
    prediction = compiled(text="Outing odd on which guests climb all day")
    assert prediction.label == "spa" and 0.2 < prediction.confidence <= 0.5


def test_the_rare_label_of_a_confident_model_is_still_found(server):
    def confident(seen):
        gold = gold_of(seen.row)
        other = "ok" if gold == "fraud" else "fraud"
        vote, rest = (gold, other) if random.Random(seen.row).random() < 0.95 else (other, gold)
        return Reply(json.dumps({"label": vote}), chances={vote: 1 - 1e-7, rest: 1e-7})

    server.script, program = confident, Classifier(["ok", "fraud"])
    fresh, both = opaque_rows(40, 5000, ["fraud"]), ["ok", "fraud"]
    before = evaluate(program, fresh).accuracy
    for draw in range(12):
        method = CodebookSearch(label_shares={"ok": 0.94, "fraud": 0.06}, embedder=None, steps=["calibration"])
        assert (
            evaluate(method.compile(program, trainset=opaque_rows(8, 8 * draw, both)), fresh).accuracy >= before - 0.1
        )


def test_label_shares_set_the_confidence(server, program):
    server.script = scorer(signal=1, noise=1)
    shares = {"boat": 0.05, "food": 0.85, "hike": 0.05, "museum": 0.05}
    compiled = Calibrate(label_shares=shares, embedder=None).compile(program, trainset=opaque_rows(30))
    traffic = opaque_rows(170, 100, ["food"]) + opaque_rows(10, 100, ["boat", "hike", "museum"])
    result = evaluate(compiled, traffic)
    assert np.mean([each.confidence for each in result.predictions]) == pytest.approx(result.accuracy, abs=0.08)
    assert np.mean([each.probabilities["food"] for each in result.predictions]) == pytest.approx(0.85, abs=0.06)


def test_a_bare_vote_gets_a_calibrated_confidence(server, program):
    server.script = scorer(signal=1.5, noise=1, bare=True)
    result = evaluate(Calibrate(embedder=None).compile(program, trainset=opaque_rows(60)), opaque_rows(60, 100))
    assert np.mean([each.confidence for each in result.predictions]) == pytest.approx(result.accuracy, abs=0.08)
    assert sum(result.predictions[0].probabilities.values()) == pytest.approx(1) and result.accuracy < 0.8


@pytest.mark.parametrize("words", [["帆船", "料理", "登山", "美術館"], ["парус", "обед", "горы", "музей"]])
def test_ngrams_serve_any_language_with_no_embedder(words, server, program):
    server.script = lambda seen: "boat"
    train = [example(f"{n}{word}{n * 7}", label) for n in range(6) for word, label in zip(words, LABELS, strict=True)]
    compiled = Calibrate(embedder=None).compile(program, trainset=train)
    assert [compiled(text=f"99{word}").label for word in words] == LABELS


def test_definitions_count_as_examples(server):
    server.script = lambda seen: "boat"
    program = Classifier({"boat": None, "food": "paella", "hike": "glacier", "museum": None})
    compiled = Calibrate(embedder=None).compile(program, trainset=rows(4))
    assert [compiled(text=text).label for text in ("paella", "glacier")] == ["food", "hike"]


def test_a_repeated_row_does_not_vouch_for_itself(server, program):
    server.script = lambda seen: "boat"
    train = [example(change(row.text), row.label) for row in opaque_rows(8) for change in (str, str.upper)]
    assert Calibrate(embedder=None).compile(program, trainset=train).report.best_score < 0.5


def test_every_row_teaches_and_only_some_are_asked_about(server, program, monkeypatch):
    monkeypatch.setattr(learning, "_HELD_ROWS", 50)
    server.script = lambda seen: "boat"
    train = rows(150) + [example(f"Outing {n} with quokkas", "hike") for n in range(40)]
    compiled = Calibrate(embedder=None).compile(program, trainset=train)
    assert server.calls == 400
    compiled = Calibrate(embedder=None, asked_per_label=3).compile(program, trainset=train)
    assert server.calls == 412 and compiled(text="quokkas").label == "hike" and compiled.report.training_texts == 0


def test_multiple_choice_is_calibrated_within_each_rows_options(server):
    def first_leaning(seen):
        offered = seen.schema["properties"]["label"]["enum"]
        chances = {letter: 0.5 if letter == "A" else 0.3 if letter in seen.row else 0.1 for letter in offered}
        return Reply('{"label": "A"}', chances=chances)

    server.script = first_leaning
    train = [
        dspy.Example(text=f"{n} is {letter}", options=list("xyz"), label=letter).with_inputs("text", "options")
        for n in range(8)
        for letter in "ABC"
    ]
    compiled = Calibrate().compile(Classifier(list("ABC")), trainset=train)
    assert compiled(text="is C", options=list("xyz")).label == "C" and not compiled.calibration.local
    assert list(compiled(text="is C", options=list("xy")).probabilities) == ["A", "B"]


def test_a_module_is_calibrated_on_what_it_passes_on(server):
    class Unwrap(dspy.Module):
        def __init__(self):
            self.classify = Classifier(LABELS)

        def forward(self, backwards):
            return self.classify(text=backwards[::-1])

    server.script = lambda seen: "boat"
    train = [dspy.Example(backwards=row.text[::-1], label=row.label).with_inputs("backwards") for row in rows()]
    for method in (Calibrate, CodebookSearch):
        assert method(embedder=None).compile(Unwrap(), trainset=train)(backwards="we climb"[::-1]).label == "hike"


def test_too_few_readable_answers(server, program):
    server.script = lambda seen: "Hmm."
    with pytest.warns(CompileWarning, match="not calibrated"), pytest.warns(CompileWarning, match="one was 'Hmm.'"):
        assert Calibrate().compile(program, trainset=rows()).calibration is None


def test_a_rewriter_keeps_a_fit_only_with_its_prompt(server, program):
    compiled = Calibrate().compile(program, trainset=rows())
    with pytest.warns(CompileWarning, match="calibration has lapsed"):
        rewritten = APE(depth=1).compile(compiled, trainset=rows())
    assert rewritten.calibration is None and rewritten.report.seed_score == compiled.report.seed_score
    server.script = lambda seen: scorer()(seen) if seen.row else "Sort it another way."
    assert APE(depth=1).compile(compiled, trainset=rows()).calibration is compiled.calibration


@pytest.mark.parametrize("method", [Calibrate, CodebookSearch])
def test_only_a_classifier_will_do(method, server):
    with pytest.raises(DataError, match="Classifier"):
        method().compile(dspy.Predict("text -> label"), trainset=rows())
