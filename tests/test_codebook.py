"""CodebookSearch, against fake models whose faults are known."""

import copy
import json
import random
import re
from dataclasses import dataclass

import cloudpickle
import dspy
import pytest
from server import Error, Reply
from world import LABELS, SEED, World, gold_of, learns_from_examples, opaque_rows, rows, scorer

from labelwright import Budget, Classifier, evaluate, load, with_price
from labelwright.errors import DataError
from labelwright.optimizers import CodebookSearch
from labelwright.optimizers.codebook import Calibration, NearestExamples, Step
from labelwright.optimizers.codebook.definitions import read_definitions
from labelwright.tasks.labels import MAX_TEXT_CHARS

TOPICS = [f"topic {number:02}" for number in range(40)]


def search(**options):
    return CodebookSearch(**{"embedder": None, **options})


def fixed(**options):
    return search(steps=["examples", "calibration"], **options)


def topic_rows(per_label=3, start=0):
    """Each topic has a word of its own."""
    words = {label: "".join(random.Random(label).choices("bcdfghklmnprstvz", k=9)) for label in TOPICS}
    return [
        dspy.Example(text=f"{word} {number}", label=label).with_inputs("text")
        for number in range(start, start + per_label)
        for label, word in words.items()
    ]


def copies_the_last_example(seen):
    return [seen.schema["properties"]["label"]["enum"][0], *re.findall(r"^Label: (.*)", seen.text, re.M)][-1]


def test_the_bare_prompt_wins_when_examples_gain_only_noise(server, program):
    server.script = scorer(signal=2, noise=1)
    compiled = search().compile(program, trainset=opaque_rows(10))
    report = compiled.report
    assert list(report.candidates.origin) == ["seed", "nearest", "examples", "calibration"]
    assert compiled.prompt == program.prompt and not compiled.nearest and report.training_texts == 0
    before = server.usd, server.tokens
    compiled.predict_many(row.text for row in opaque_rows(10, start=50))
    assert report.usd_per_1000_rows == pytest.approx((server.usd - before[0]) * 25, rel=0.02)
    assert report.tokens_a_row == pytest.approx((server.tokens - before[1]) / 40, rel=0.02) == report.seed_bill.tokens


def test_a_dearer_prompt_seldom_wins_by_chance(server, program):
    def noisy(seen):
        rng = random.Random(seen.text)
        return gold_of(seen.row) if rng.random() < 0.6 else rng.choice(LABELS)

    server.script = noisy
    kept = [bool(fixed().compile(program, trainset=opaque_rows(6, 6 * n)).demos) for n in range(20)]
    assert sum(kept) <= 3


@pytest.mark.parametrize(("cached_price", "winner"), [(1, "nearest"), (0.01, "examples")])
def test_of_two_as_good_the_cheaper_wins_at_the_models_prices(cached_price, winner, server, program):
    """The server caches whatever comes before the directions for the reply."""

    def script(seen):
        fixed_text = seen.text.partition("Reply with exactly")[0]
        return Reply(gold_of(seen.row) if "Examples:" in seen.text else "boat", cached=len(fixed_text) // 4)

    server.script = script
    program.set_lm(with_price(server.lm(), input=1, output=1, cached_input=cached_price))
    report = search().compile(program, trainset=opaque_rows(8)).report
    table = report.candidates.set_index("origin")
    assert table.parent["calibration"] == table.id[winner] and table.tokens_a_row.nearest < table.tokens_a_row.examples
    assert report.usd_per_1000_rows == table.usd_per_1000_rows[winner] > report.seed_bill.usd_per_1000


def test_nearest_examples_come_last_with_a_shortlist(server, tmp_path):
    server.script, program = copies_the_last_example, Classifier([*TOPICS, "unseen"], catch_all="other")
    compiled = search(steps=["nearest"]).compile(program, trainset=topic_rows())
    assert not [seen for seen in server.seen if f'Text: "{seen.row}"\nLabel' in seen.text]
    compiled.save(tmp_path / "saved.json")
    loaded, row = load(tmp_path / "saved.json"), topic_rows(1, start=9)[7]
    assert loaded(text=row.text) == compiled(text=row.text) and server.seen[-1].body == server.seen[-2].body
    seen = server.seen[-1]
    offered = seen.schema["properties"]["label"]["enum"]
    assert len(offered) == 7 and {row.label, "unseen", "other"} < set(offered)
    assert seen.text.startswith(compiled.prompt) and "topic" not in compiled.prompt
    shown = re.findall(r"^Label: (.*)", seen.text, re.M)
    assert len(shown) == 8 and shown[-3:] == [row.label] * 3 and set(shown) <= set(offered)
    assert evaluate(loaded, topic_rows(1, start=9)).accuracy == 1 and compiled.report.training_texts == 120


def test_a_shortlist_is_cut_only_as_far_as_its_recall_allows(server):
    server.script = lambda seen: gold_of(seen.row) if "Examples:" in seen.text else TOPICS[0]
    compiled = search(steps=["nearest"]).compile(Classifier(TOPICS), trainset=opaque_rows(3, labels=TOPICS))
    assert compiled.nearest.shortlist is None and "- topic 39" in compiled.prompt


def test_a_known_row_is_shown_to_itself_in_production_but_not_when_scored(server):
    server.script, train = copies_the_last_example, topic_rows()
    compiled = search(steps=["nearest"]).compile(Classifier(TOPICS), trainset=train)
    compiled(text=train[0].text)
    evaluate(compiled, [train[0].copy(text=train[0].text.upper()).with_inputs("text")])
    assert [f'"{train[0].text}"\nLabel' in seen.text for seen in server.seen[-2:]] == [True, False]


def test_the_texts_kept_are_bounded(server):
    server.script, program, train = copies_the_last_example, Classifier(TOPICS), topic_rows(6)
    for options in ({"steps": [NearestExamples(max_texts=80)]}, {"steps": ["nearest"], "max_demos": 80}):
        compiled = search(asked_per_label=2, **options).compile(program, trainset=train)
        text = json.dumps(compiled.dump_state())
        assert sum(f'"{row.text}"' in text for row in train) == compiled.report.training_texts == 80


def test_no_demos_keeps_training_text_out(server, program):
    server.script = learns_from_examples
    state = CodebookSearch(max_demos=0).compile(program, trainset=rows(8)).dump_state()
    assert state["calibration"]["local"] and "Outing" not in json.dumps(state)
    for step in ("examples", "nearest"):
        shown = search(steps=[step]).compile(program, trainset=opaque_rows(8))
        again = search(max_demos=0, steps=["calibration"]).compile(shown, trainset=opaque_rows(8))
        assert shown.training_texts and b"Ticket" not in json.dumps(again.dump_state()).encode() + cloudpickle.dumps(
            again
        )
        assert copy.deepcopy(again).report is again.report


def test_another_step_keeps_the_nearest_examples(server):
    server.script = copies_the_last_example
    compiled = search(steps=["nearest"]).compile(Classifier(TOPICS), trainset=topic_rows())
    assert search(steps=["framing"]).compile(compiled, trainset=topic_rows()).nearest is compiled.nearest


def test_fixed_examples_fit_their_limits(server, program):
    server.script, train = learns_from_examples, opaque_rows(8)
    full = fixed().compile(program, trainset=train)
    assert len(full.demos) == 16 and full.report.best_score == 1
    assert not [seen for seen in server.seen if seen.row in seen.head]
    assert len(fixed(max_demos=5).compile(program, trainset=train).demos) == 5
    small = fixed(max_prompt_tokens=120).compile(program, trainset=train)
    assert small.demos and len(small.prompt) <= 500


def test_rows_that_the_model_gets_wrong_are_not_favoured(server, program):
    train, chosen = opaque_rows(8), []
    for known in (train[:16], train[16:]):
        texts = {row.text for row in known}
        server.script = lambda seen, texts=texts: gold_of(seen.row) if seen.row in texts else learns_from_examples(seen)
        chosen.append(search(steps=["examples"]).compile(program, trainset=train).demos)
    assert chosen[0] and chosen[0] == chosen[1]


def long_rows(**inputs):
    return [
        row.copy(text=row.text + ", und über" * 100, **inputs).with_inputs("text", *inputs) for row in opaque_rows(4)
    ]


def test_long_examples_are_cut_so_that_every_label_has_one(server, program, tmp_path):
    server.script, train = learns_from_examples, long_rows()
    compiled = fixed(max_prompt_tokens=300).compile(program, trainset=train)
    assert sorted(demo.label for demo in compiled.demos) == LABELS and compiled.report.best_score == 1
    assert 1180 < len(compiled.prompt.encode()) <= 1200 + len("Examples:\n\n")
    assert all(any(row.text.startswith(demo.text.removesuffix("...")) for row in train) for demo in compiled.demos)
    evaluate(compiled, train)
    assert not [seen for seen in server.seen if seen.row[:40] in seen.head] and train == long_rows()
    compiled.save(tmp_path / "saved.json")
    assert load(tmp_path / "saved.json").prompt == compiled.prompt


def test_a_long_row_is_hidden_from_its_own_clipped_neighbour(server, program):
    server.script = learns_from_examples
    search(steps=["nearest"]).compile(program, trainset=long_rows())
    assert "..." in server.seen[-1].head and not [seen for seen in server.seen if seen.row[:40] in seen.head]


@pytest.mark.parametrize(("inputs", "tokens"), [({}, 1500), ({"passage": "A brochure."}, 700)])
def test_examples_stay_whole_if_they_fit_or_go_with_a_passage(inputs, tokens, server, program):
    server.script, train = learns_from_examples, long_rows(**inputs)
    compiled = search(max_prompt_tokens=tokens, steps=["examples"]).compile(program, trainset=train)
    assert compiled.demos and {demo.text for demo in compiled.demos} <= {row.text for row in train}


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("text", [" ", "x" * (MAX_TEXT_CHARS + 1)], ids=["blank", "too long"])
@pytest.mark.parametrize("valset", [None, opaque_rows(4, start=20)], ids=["alone", "with valset"])
def test_a_row_that_cannot_be_sent_is_no_example(text, valset, server, program):
    server.script = learns_from_examples
    train = [*opaque_rows(4), dspy.Example(text=text, label="boat").with_inputs("text")]
    assert len(fixed().compile(program, trainset=train, valset=valset).demos) == 8
    assert search(steps=["nearest"]).compile(program, trainset=train, valset=valset).training_texts == 16


def test_the_users_definitions_are_kept(server):
    program = Classifier({**dict.fromkeys(LABELS), "food": "my own words"}, SEED)
    compiled = search(steps=["definitions"]).compile(program, trainset=rows())
    assert "- food: my own words\n- hike: climb means hike" in compiled.prompt and compiled.instructions == SEED


def test_by_default_only_another_model_writes_definitions(server, program):
    search().compile(program, trainset=rows(8))
    assert all(seen.row for seen in server.seen)
    report = search(prompt_model=server.lm("openai/gpt-4.1")).compile(program, trainset=rows(8)).report
    assert "definitions" in set(report.candidates.origin)


def test_examples_make_room_for_definitions(server, program):
    world = World()
    server.script = lambda seen: learns_from_examples(seen) if seen.row and "means" not in seen.head else world(seen)
    report = search(max_prompt_tokens=110, steps=["examples", "definitions"]).compile(program, trainset=rows(8)).report
    prompts = report.candidates.set_index("origin").prompt
    assert 0 < prompts["definitions"].count("Text:") < prompts["examples"].count("Text:")
    assert prompts.str.len().max() <= 440 + len("Examples:\n\n")


@pytest.mark.filterwarnings("ignore:left out")
def test_a_stand_in_whose_own_row_fails_does_not_stop_the_search(server, program):
    world = World()
    server.script = lambda seen: learns_from_examples(seen) if seen.row else world(seen)

    def too_long(seen):
        is_spare = seen.row and "climb" in seen.row and "Outing 1 " in seen.row
        return Error(400, "too long") if is_spare and "Examples:" in seen.head else None

    server.fault = too_long
    report = search(steps=["examples", "definitions"]).compile(program, trainset=rows(2)).report
    assert len(report.failed_rows) == 1 and list(report.candidates.origin) == ["seed", "examples", "definitions"]


def test_framing_is_tried_only_when_asked_for(server, program):
    server.script = lambda seen: scorer(signal=4 * ("1. boat" in seen.head))(seen)
    assert search().compile(program, trainset=opaque_rows(8)).codebook.label_style == "hyphen"
    assert search(steps=["framing"]).compile(program, trainset=opaque_rows(8)).codebook.label_style == "number"


def test_a_small_budget_still_ends_with_a_head(server, program):
    server.script = learns_from_examples
    compiled = search(budget=Budget(calls=70)).compile(program, trainset=rows(8))
    assert compiled.calibration and server.calls == 64 and compiled.report.stop_reason == "budget"


def test_a_rule_is_tried_on_the_rows_it_can_affect_first(server, program):
    world = World()
    for rule, is_kept in [
        ("To taste means food; to climb means hike; to gallery means museum.", True),
        ("Think harder.", False),
    ]:
        server.script = lambda seen, rule=rule: world(seen) if seen.row else rule
        compiled = search(steps=["rules"], depth=1).compile(program, trainset=rows(10))
        assert compiled.codebook.rules == (rule,) * is_kept
        assert (compiled.report.candidates.rows[1] == 40) == is_kept


def test_no_option_is_ignored(server, program):
    assert "rule" in set(search(depth=1).compile(program, trainset=rows()).report.candidates.origin)
    for options in ({"depth": 2}, {"precision": 0.9}, {"embedder": "org/name"}):
        with pytest.raises(DataError, match=next(iter(options))):
            CodebookSearch(steps=["examples"], **options)


def test_a_step_of_ones_own(server, program):
    @dataclass(frozen=True)
    class Hint(Step):
        name = "hint"

        def run(self, search):
            hinted = search.run.variant(search.judge.winner, self.name, instructions="Look it up.")
            search.judge.consider(hinted)

    server.script = lambda seen: gold_of(seen.row) if "Look it up." in seen.text else "boat"
    compiled = search(steps=[Hint(), Calibration()]).compile(program, trainset=opaque_rows())
    assert compiled.instructions == "Look it up." and compiled.calibration


def test_150_labels_are_defined_in_few_calls(server):
    labels = [f"topic {number:03}" for number in range(150)]

    def script(seen):
        if seen.row is None:
            return "\n".join(f"{name}: all about {name}" for name in re.findall(r"^- (topic \d+)", seen.text, re.M))
        return seen.row[:9] if "all about" in seen.head else labels[0]

    server.script = script
    train = [dspy.Example(text=f"{label} #{n}", label=label).with_inputs("text") for label in labels for n in range(2)]
    compiled = search(steps=["definitions"]).compile(Classifier(labels), trainset=train)
    assert all(compiled.codebook.definitions) and sum(seen.row is None for seen in server.seen) == 13


def test_definitions_are_read_as_models_write_them():
    reply = 'Here you go:\n1. **Boat**: on water\n- a: b - first: second\n"food" - to eat\nspa: not asked'
    assert read_definitions(reply, ["boat", "a", "a: b", "food"]) == {
        "boat": "on water",
        "a: b": "first: second",
        "food": "to eat",
    }
