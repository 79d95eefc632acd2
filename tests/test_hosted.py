"""Today's hosted models: no reasoning that was not asked for, nothing stored, and a prompt cache that pays."""

import json
import warnings
from datetime import date, timedelta

import dspy
import pytest
from dspy.utils.callback import BaseCallback
from luna import Luna, effort_in
from server import Error, Handler
from world import LABELS, SEED, rows

from labelwright import Budget, Classifier
from labelwright.errors import ModelError
from labelwright.lms import endpoint
from labelwright.lms.asking import row_request
from labelwright.lms.lessons import ModelWarning, RetirementWarning
from labelwright.optimizers import Calibrate, CodebookSearch

LONG = "Read the listing with care. " * 300
both_wires = pytest.mark.parametrize("wire", ["responses", "chat"])


@pytest.fixture
def luna(serve):
    return serve(Luna())


def on(lm, *arguments, **options):
    classifier = Classifier(LABELS, *arguments, **options)
    classifier.set_lm(lm)
    return classifier


@both_wires
def test_the_readmes_example_is_calibrated_without_reasoning_or_storage(wire, luna, serve):
    sol = serve(Luna())
    optimizer = CodebookSearch(prompt_model=sol.lm("openai/gpt-6-sol", model_type=wire), budget=Budget(usd=0.50))
    with dspy.context(lm=luna.lm("openai/gpt-6-luna", model_type=wire)), warnings.catch_warnings():
        warnings.simplefilter("error", ModelWarning)
        warnings.simplefilter("ignore", RetirementWarning)
        compiled = optimizer.compile(Classifier(LABELS, instructions=SEED), trainset=rows(8))
        answer = compiled(text="We climb")
    assert compiled.calibration and answer.label == "hike" and answer.confidence == answer.probabilities["hike"]
    assert luna.reasoning_tokens == 0 and not luna.script.rejected
    assert sol.calls and not luna.script.stored and not sol.script.stored
    assert all(("input" in seen.body) == (wire == "responses") for seen in luna.seen)


@both_wires
@pytest.mark.parametrize("framing", ["user", "system"])
def test_a_long_prompt_is_written_to_the_cache_once(wire, framing, luna):
    classifier = on(luna.lm("openai/gpt-6-luna", model_type=wire), LONG, framing=framing)
    cost = classifier.predict_many([f"Outing {number}" for number in range(10)], num_threads=1).cost
    assert luna.script.read == 9 * luna.script.written > 0 and cost.usd == pytest.approx(luna.script.usd(luna))
    assert luna.seen[0].head == classifier.prompt


def test_a_long_row_is_not_written_to_the_cache(luna):
    on(luna.lm("openai/gpt-6-luna"))(text=LONG)
    assert luna.input_tokens > 1024 and luna.script.written == 0


def test_a_schema_that_differs_by_row_is_not_written_to_the_cache(luna):
    lm = luna.lm("openai/gpt-6-luna")
    options = {"framing": "user", "settings": {"max_tokens": 50}, "chain_of_thought": False, "schema_varies": True}
    request, _ = row_request(endpoint.endpoint_of(lm), LONG, "row", **options)
    assert request.config.cache is None and request.config.extensions == {"prompt_cache_options": {"mode": "explicit"}}


async def test_callbacks_see_calls_that_carry_cache_options(luna):
    class Count(BaseCallback):
        calls = 0

        def on_lm_start(self, call_id, instance, inputs):
            Count.calls += 1

    classifier = on(luna.lm("openai/gpt-6-luna", callbacks=[Count()]), LONG)
    assert classifier(text="We sail").confidence and (await classifier.acall(text="We sail far")).confidence
    assert Count.calls == luna.calls == 2 and luna.script.read


def test_anthropic_gets_a_mark_at_the_end_of_the_fixed_text(serve):
    class Messages(Handler):
        def do_POST(self):
            self.server.seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            content = [{"type": "text", "text": '{"label": "boat"}'}]
            self.send(json.dumps({"model": "m", "content": content, "stop_reason": "end_turn"}).encode())

    server = serve(handler=Messages)
    classifier = on(server.lm("anthropic/claude-haiku-4-5"), LONG)
    assert classifier(text="We sail").label == "boat"
    fixed, row = (block for message in server.seen[-1]["messages"] for block in message["content"])
    assert fixed["text"] == classifier.prompt and "cache_control" in fixed and "cache_control" not in row


@pytest.mark.parametrize(
    ("chosen", "options", "effort"), [({"reasoning_effort": "low"}, {}, "low"), ({}, {"chain_of_thought": True}, None)]
)
def test_reasoning_that_the_user_chose_stays(chosen, options, effort, luna):
    with pytest.warns(ModelWarning, match="log-probabilities"):
        assert on(luna.lm("openai/gpt-6-luna", **chosen), **options)(text="We sail").label == "boat"
    assert {effort_in(seen.body) for seen in luna.seen} == {effort} and luna.reasoning_tokens


@pytest.mark.filterwarnings("ignore::labelwright.lms.lessons.ModelWarning")
def test_what_reasoning_rules_out_is_not_lost_to_calls_without_it(luna):
    lm = luna.lm("openai/gpt-6-luna")
    on(lm, chain_of_thought=True)(text="We sail")
    assert on(lm)(text="We sail").confidence and luna.seen[-1].body["temperature"] == 0 and luna.seen[-1].limit < 100


def test_the_command_line_takes_an_effort(luna, cli, tours):
    Classifier(LABELS).save("saved.json")
    command = ["evaluate", "saved.json", tours, "--text", "description", "--label", "category"]
    command += ["--model", "openai/gpt-6-luna", "--api-base", luna.url]
    for flags, effort in [([], "none"), (["--reasoning-effort", "high"], "high")]:
        luna.seen.clear()
        assert cli(*command, *flags)[0] == 0 and {effort_in(seen.body) for seen in luna.seen} == {effort}
    code, _, errors = cli(*command, "--reasoning-effort", "lots")
    assert code == 1 and "must be one of none" in errors


def test_a_self_hosted_model_is_asked_as_it_always_was(server):
    on(server.lm("hosted_vllm/gpt-6-luna"), LONG)(text="We sail")
    (seen,) = server.seen
    assert len(seen.body["messages"]) == 1 and not {"store", "reasoning_effort", "prompt_cache_options"} & set(
        seen.body
    )


def test_store_is_given_up_only_where_nothing_is_stored_by_default(server):
    server.fault = lambda seen: Error(400, "Unknown parameter: 'store'") if "store" in seen.body else None
    with pytest.raises(ModelError, match="store"):
        on(server.lm(model_type="responses"))(text="We sail")
    assert all(seen.body["store"] is False for seen in server.seen)
    with pytest.warns(ModelWarning, match="may keep the texts"):
        assert on(server.lm(model_type="chat"))(text="We sail").confidence


def test_calibration_works_where_only_five_alternatives_are_listed(server, program):
    message = "Invalid value for 'top_logprobs': must be less than or equal to 5."
    server.fault = lambda seen: Error(400, message) if (seen.alternatives or 0) > 5 else None
    compiled = Calibrate(num_threads=1).compile(program, trainset=rows())
    assert compiled.calibration and compiled(text="x").probabilities and server.seen[-1].alternatives == 5
    assert sum(seen.alternatives == 20 for seen in server.seen) == 1


@pytest.mark.parametrize(("days", "warned"), [(-5, 1), (30, 1), (200, 0)])
def test_a_model_that_is_about_to_retire_is_named_once(days, warned, server, program, monkeypatch, recwarn):
    day = str(date.today() + timedelta(days))
    monkeypatch.setattr(endpoint, "model_info", lambda *_: {"deprecation_date": day, "successor_model": "gpt-next"})
    warnings.simplefilter("always")
    program.predict_many(["a", "b"], num_threads=1)
    said = [str(each.message) for each in recwarn if each.category is RetirementWarning]
    assert len(said) == warned and all(day in each and "gpt-next" in each for each in said)
