"""Calibrate and CodebookSearch, against fake models whose faults are known."""

import json
import random
import re

import dspy
import numpy as np
import pytest
from server import Error, Reply
from world import CLUES, LABELS, SEED, World, rows

from labelwright import Budget, Classifier, evaluate, load
from labelwright.errors import DataError
from labelwright.modules.calibration import Calibration
from labelwright.optimizers import APE, Calibrate, CodebookSearch
from labelwright.optimizers.codebook.definitions import read_definitions
from labelwright.optimizers.search.fitting import Recipe, review_threshold, rows_needed
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.tasks.labels import MAX_TEXT_CHARS


def scorer(bias=0.0, signal=2.0, noise=0.3):
    """Scores the right label higher, and "boat" higher by `bias` whatever the text."""

    def script(seen):
        rng, offered = random.Random(seen.row), seen.schema["properties"]["label"]["enum"]
        scores = np.exp(
            [signal * (CLUES.get(n, "?") in seen.row) + bias * (n == "boat") + rng.gauss(0, noise) for n in offered]
        )
        return Reply(
            json.dumps({"label": offered[scores.argmax()]}),
            chances=dict(zip(offered, scores / scores.sum(), strict=True)),
        )

    return script


def test_offsets_undo_a_bias_in_one_pass(server):
    server.script, program = scorer(bias=3), Classifier(LABELS, catch_all="other")
    compiled = Calibrate().compile(program, trainset=rows(10))
    assert server.calls == 40 and {seen.alternatives for seen in server.seen} == {20}
    assert compiled.calibration.offsets["boat"] < -1 and compiled.calibration.offsets["other"] == 0
    assert evaluate(program, rows(start=20)).accuracy < 0.4 and evaluate(compiled, rows(start=20)).accuracy > 0.9
    prediction = compiled(text="We climb")
    assert prediction.confidence == max(prediction.probabilities.values()) and compiled.prompt == program.prompt


def test_offsets_that_do_not_help_are_not_kept(server, program):
    server.script = scorer(signal=1, noise=1)
    assert Calibrate().compile(program, trainset=rows(40)).calibration.offsets == {}


def wavering(seen):
    """Never names "hike", but gives it away by wavering between "food" and "museum"."""
    rng = random.Random(seen.row)
    scores = {name: rng.gauss(0, 0.3) for name in seen.schema["properties"]["label"]["enum"]}
    for name in scores.keys() - {"hike"}:
        is_hinted = name in ("food", "museum") and "climb" in seen.row
        scores[name] += 6 * (CLUES.get(name, "nap") in seen.row or is_hinted)
    weights = np.exp(list(scores.values()))
    chances = dict(zip(scores, weights / weights.sum(), strict=True))
    return Reply(json.dumps({"label": max(scores, key=scores.get)}), chances=chances)


def test_a_mix_reads_the_models_mistakes_and_spares_the_catch_all(server, tmp_path):
    server.script, program = wavering, Classifier(LABELS, catch_all="other")
    compiled = Calibrate().compile(program, trainset=rows(8))
    compiled.save(tmp_path / "saved.json")
    loaded, held_out = load(tmp_path / "saved.json"), rows(start=20)
    assert evaluate(program, held_out).accuracy == 0.75 and evaluate(loaded, held_out).accuracy == 1
    assert loaded.calibration == compiled.calibration and loaded.calibration.mix["hike"]["food"] > 0
    assert not any(loaded.calibration.mix["other"].values()) and loaded(text="Guests nap").label == "other"


def test_a_saved_mix_gives_the_fitted_probabilities():
    rng = np.random.default_rng(0)
    logs = np.log(rng.dirichlet(np.ones(4), 30))
    fit = Recipe(0.5, None, 0.25).fit(logs, (logs.argmax(1) + 1) % 3)
    mix = {label: dict(zip(LABELS, column, strict=True)) for label, column in zip(LABELS, fit.mix.T, strict=True)}
    saved = Calibration("", "", fit.temperature, dict(zip(LABELS, fit.offsets, strict=True)), mix=mix)
    applied = [list(saved.apply(dict(zip(LABELS, np.exp(row), strict=True))).values()) for row in logs]
    assert np.allclose(applied, np.exp(fit.apply(logs))) and fit.offsets[3] == 0


def test_label_shares_move_the_offsets(server, program):
    server.script = scorer(signal=1, noise=1)
    shares = {"boat": 0.05, "food": 0.85, "hike": 0.05, "museum": 0.05}
    compiled = Calibrate(label_shares=shares).compile(program, trainset=rows(15))
    before, after = (
        evaluate(each, rows(40, start=20), label_shares=shares).weighted_f1 for each in (program, compiled)
    )
    assert max(compiled.calibration.offsets, key=compiled.calibration.offsets.get) == "food" and after > before + 0.1


def test_a_wanted_precision_holds_on_new_rows(server, program):
    server.script = scorer(signal=2, noise=1)
    result = evaluate(Calibrate(precision=0.9).compile(program, trainset=rows(75)), rows(100, start=100))
    kept = [
        gold == each.label for gold, each in zip(result.gold, result.predictions, strict=True) if not each.needs_review
    ]
    assert result.accuracy < 0.88 and np.mean(kept) >= 0.9 and len(kept) > 100


def test_too_few_rows_for_a_precision(server, program):
    server.script = scorer()
    with pytest.warns(CompileWarning, match="at least 299 rows"):
        assert Calibrate(precision=0.99).compile(program, trainset=rows())(text="We sail").needs_review
    for count in (rows_needed(0.95) - 1, rows_needed(0.95)):
        threshold = review_threshold(np.linspace(0.5, 1, count), np.ones(count), np.ones(count), 0.95)
        assert threshold == (0.5 if count == 59 else None)


def test_a_model_without_logprobs_still_classifies(server, program):
    server.script = lambda seen: "boat"
    with pytest.warns(CompileWarning, match="not calibrated"):
        compiled = Calibrate().compile(program, trainset=rows())
    assert (compiled(text="x").label, compiled(text="x").confidence, compiled.calibration) == ("boat", None, None)


def test_a_fit_belongs_to_one_model_and_one_prompt(server, program):
    server.script = scorer(bias=3)
    compiled = Calibrate().compile(program, trainset=rows(10))
    assert compiled(text="We climb").label == "hike"
    with (
        dspy.context(lm=server.lm("openai/gpt-4.1")),
        pytest.warns(UserWarning, match="compiled for openai/gpt-4o-mini"),
    ):
        assert compiled(text="We climb").label == "boat"
    shown = dspy.LabeledFewShot(2).compile(compiled, trainset=rows())
    assert (
        shown.calibration is None
        and shown.dump_state()["calibration"] is None
        and shown(text="We climb").label == "boat"
    )
    server.script = World()
    assert APE(depth=3).compile(compiled, trainset=rows()).calibration is None


@pytest.mark.parametrize("method", [Calibrate, CodebookSearch])
def test_only_a_classifier_will_do(method, server):
    with pytest.raises(DataError, match="Classifier"):
        method().compile(dspy.Predict("text -> label"), trainset=rows())


def test_the_users_definitions_are_kept(server):
    program = Classifier({**dict.fromkeys(LABELS), "food": "my own words"}, SEED)
    compiled = CodebookSearch().compile(program, trainset=rows())
    assert "- food: my own words\n- hike: climb means hike" in compiled.prompt and compiled.instructions == SEED


def learns_from_examples(seen):
    if seen.row is None:
        return "I have no idea."
    return next((name for name, clue in CLUES.items() if clue in seen.row and f"Label: {name}" in seen.head), "boat")


@pytest.mark.filterwarnings("ignore:not calibrated")
def test_examples_fit_their_limits(server, program):
    server.script = learns_from_examples
    full = CodebookSearch().compile(program, trainset=rows(8))
    assert len(full.demos) == 16 and full.report.best_score == 1
    assert not [seen for seen in server.seen if seen.row and seen.row in seen.head]
    assert len(CodebookSearch(max_demos=5).compile(program, trainset=rows(8)).demos) == 5
    small = CodebookSearch(max_prompt_tokens=120).compile(program, trainset=rows(8))
    assert small.demos and len(small.prompt) <= 500
    assert "Outing" not in json.dumps(CodebookSearch(max_demos=0).compile(program, trainset=rows(8)).dump_state())


def long_rows(**inputs):
    return [row.copy(text=row.text + ", und über" * 100, **inputs).with_inputs("text", *inputs) for row in rows(4)]


@pytest.mark.filterwarnings("ignore:not calibrated")
def test_long_examples_are_cut_so_that_every_label_has_one(server, program, tmp_path):
    server.script, train = learns_from_examples, long_rows()
    compiled = CodebookSearch(max_prompt_tokens=300).compile(program, trainset=train)
    assert sorted(demo.label for demo in compiled.demos) == LABELS and compiled.report.best_score == 1
    assert 1180 < len(compiled.prompt.encode()) <= 1200 + len("Examples:\n\n")
    assert all(any(row.text.startswith(demo.text.removesuffix("...")) for row in train) for demo in compiled.demos)
    assert not [seen for seen in server.seen if seen.row and seen.row[:40] in seen.head]
    assert len({len(seen.head) > 1250 for seen in server.seen}) == 1 and train == long_rows()
    compiled.save(tmp_path / "saved.json")
    assert load(tmp_path / "saved.json").prompt == compiled.prompt


@pytest.mark.filterwarnings("ignore:not calibrated")
@pytest.mark.parametrize(("inputs", "tokens"), [({}, 1500), ({"passage": "A brochure."}, 700)])
def test_examples_stay_whole_if_they_fit_or_go_with_a_passage(inputs, tokens, server, program):
    server.script, train = learns_from_examples, long_rows(**inputs)
    compiled = CodebookSearch(max_prompt_tokens=tokens, steps=["examples"]).compile(program, trainset=train)
    assert compiled.demos and {demo.text for demo in compiled.demos} <= {row.text for row in train}


@pytest.mark.filterwarnings("ignore:not calibrated", "ignore:left out")
@pytest.mark.parametrize("text", [" ", "x" * (MAX_TEXT_CHARS + 1)], ids=["blank", "too long"])
@pytest.mark.parametrize("valset", [None, rows(3, start=20)], ids=["alone", "with valset"])
def test_a_row_that_cannot_be_sent_is_no_example(text, valset, server, program):
    server.script = learns_from_examples
    train = [*rows(4), dspy.Example(text=text, label="boat").with_inputs("text")]
    compiled = CodebookSearch().compile(program, trainset=train, valset=valset)
    assert len(compiled.demos) == 8 and all("Outing" in demo.text for demo in compiled.demos)


@pytest.mark.filterwarnings("ignore:not calibrated")
def test_only_another_models_definitions_are_tried_after_examples_and_they_make_room(server, program):
    world = World()
    server.script = lambda seen: learns_from_examples(seen) if seen.row and "means" not in seen.head else world(seen)
    alone = CodebookSearch(max_prompt_tokens=110).compile(program, trainset=rows(8))
    assert alone.demos and all(seen.row for seen in server.seen)
    stronger = server.lm("openai/gpt-4.1")
    compiled = CodebookSearch(max_prompt_tokens=110, prompt_model=stronger).compile(program, trainset=rows(8))
    prompts = compiled.report.candidates.set_index("origin").prompt
    assert 0 < prompts["definitions"].count("Text:") < prompts["examples"].count("Text:")
    assert prompts.str.len().max() <= 440 + len("Examples:\n\n")


@pytest.mark.filterwarnings("ignore:not calibrated", "ignore:left out")
def test_a_stand_in_whose_own_row_fails_does_not_stop_the_search(server, program):
    world = World()
    server.script = lambda seen: learns_from_examples(seen) if seen.row else world(seen)

    def too_long(seen):
        is_spare = seen.row and "climb" in seen.row and "Outing 1 " in seen.row
        return Error(400, "too long") if is_spare and "Examples:" in seen.head else None

    server.fault = too_long
    report = CodebookSearch(steps=["examples", "definitions"]).compile(program, trainset=rows(2)).report
    assert len(report.failed_rows) == 1 and list(report.candidates.origin) == ["seed", "examples", "definitions"]


def test_framing_is_tried_only_when_asked_for(server, program):
    server.script = lambda seen: scorer(signal=4 * ("1. boat" in seen.head))(seen) if seen.row else "No idea."
    assert CodebookSearch().compile(program, trainset=rows(8)).codebook.label_style == "hyphen"
    assert CodebookSearch(steps=["framing"]).compile(program, trainset=rows(8)).codebook.label_style == "number"


@pytest.mark.filterwarnings("ignore:not calibrated")
def test_a_small_budget_goes_to_examples_first(server, program):
    server.script = learns_from_examples
    compiled = CodebookSearch(budget=Budget(calls=70)).compile(program, trainset=rows(8))
    assert compiled.demos and server.calls == 64 and all(seen.row for seen in server.seen)


def test_a_rule_is_tried_on_the_rows_it_can_affect_first(server, program):
    world = World()
    for rule, is_kept in [
        ("To taste means food; to climb means hike; to gallery means museum.", True),
        ("Think harder.", False),
    ]:
        server.script = lambda seen, rule=rule: world(seen) if seen.row else rule
        compiled = CodebookSearch(steps=["rules"], depth=1).compile(program, trainset=rows(10))
        assert compiled.codebook.rules == (rule,) * is_kept
        assert (compiled.report.candidates.rows[1] == 40) == is_kept


def test_nothing_is_changed_when_nothing_helps(server, program):
    steady = scorer(signal=1, noise=1)
    server.script = lambda seen: steady(seen) if seen.row else World()(seen)
    assert CodebookSearch().compile(program, trainset=rows(10)).prompt == program.prompt


@pytest.mark.filterwarnings("ignore:not calibrated")
def test_150_labels_are_defined_in_few_calls(server):
    labels = [f"topic {number:03}" for number in range(150)]

    def script(seen):
        if seen.row is None:
            return "\n".join(f"{name}: all about {name}" for name in re.findall(r"^- (topic \d+)", seen.text, re.M))
        return seen.row[:9] if "all about" in seen.head else labels[0]

    server.script = script
    train = [dspy.Example(text=f"{label} #{n}", label=label).with_inputs("text") for label in labels for n in range(2)]
    compiled = CodebookSearch(steps=["definitions"]).compile(Classifier(labels), trainset=train)
    assert all(compiled.codebook.definitions) and sum(seen.row is None for seen in server.seen) == 13


def test_definitions_are_read_as_models_write_them():
    reply = 'Here you go:\n1. **Boat**: on water\n- a: b - first: second\n"food" - to eat\nspa: not asked'
    assert read_definitions(reply, ["boat", "a", "a: b", "food"]) == {
        "boat": "on water",
        "a: b": "first: second",
        "food": "to eat",
    }
