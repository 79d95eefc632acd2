"""What providers' errors mean. The bodies follow their documentation and public reports; llama.cpp's are its own."""

import contextlib
import importlib.util
import json
import random
from math import log

import dspy
import pytest
from server import Error, Handler, Reply, count_tokens
from world import LABELS

from labelwright import Classifier
from labelwright.errors import ModelError, RowError
from labelwright.lms import faults
from labelwright.lms.lessons import ModelWarning

OPENAI, GEMINI, ANTHROPIC = "openai/gpt-4o-mini", "gemini/gemini-3.5-flash-lite", "anthropic/claude-haiku-4-5"
ROUTER, GROQ, SERVER = "openrouter/any/model", "groq/openai/gpt-oss-20b", "hosted_vllm/any"
ANSWER = '{"label": "billing"}'
GOOD = {
    "choices": [{"message": {"content": ANSWER}, "finish_reason": "stop"}],
    "candidates": [{"content": {"parts": [{"text": ANSWER}]}, "finishReason": "STOP"}],
    "content": [{"type": "text", "text": ANSWER}],
    "model": "any",
}
BAD_KEY = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
NULL_LOGPROB = {"choices": [GOOD["choices"][0] | {"logprobs": {"content": [{"token": "billing", "logprob": None}]}}]}


def error(message, code=None, **more):
    return {"error": {"message": message, "code": code, **more}}


def claude(message):
    return error(message, type="invalid_request_error")


def gemini(message, status):
    return error(message, status=status)


# The model, the status and body of its first reply, and the outcome: what the next request lacks or gains, that it is
# the same, that the row fails or is invalid, or the cause on which the job stops.
CASES = [
    (OPENAI, 429, error("You exceeded your current quota", "insufficient_quota"), "no credit"),
    (OPENAI, 400, error("Your input exceeds the context window", "context_length_exceeded"), "row"),
    (OPENAI, 403, error("You are not allowed to request logprobs from this model"), "without logprobs"),
    (OPENAI, 401, error("Incorrect API key; the context length is fine", "invalid_api_key"), "key was refused"),
    (OPENAI, 404, error("The model does not exist", "model_not_found"), "model is unknown"),
    (OPENAI, 429, error("Request too large for gpt on tokens per min (TPM)", "rate_limit_exceeded"), "row"),
    (OPENAI, 429, error("Rate limit reached; see your billing page", "rate_limit_exceeded"), "same"),
    (OPENAI, 400, error("Messages must include the word 'billing'"), "same"),
    (OPENAI, 500, error("The text is too long, says the server"), "same"),
    (OPENAI, 200, NULL_LOGPROB, "without logprobs"),
    (GEMINI, 429, gemini("Quota exceeded for metric: input_token_count, limit: 250000", "RESOURCE_EXHAUSTED"), "same"),
    (GEMINI, 200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "row"),
    (GEMINI, 200, {"candidates": [{"finishReason": "SAFETY"}]}, "row"),
    (GEMINI, 400, gemini("The input token count exceeds the maximum", "INVALID_ARGUMENT"), "row"),
    (GEMINI, 400, error("API key not valid", status="INVALID_ARGUMENT", details=[BAD_KEY]), "key was refused"),
    (ROUTER, 403, error('This model requires moderation. Your input was flagged for "harassment"', 403), "row"),
    (ROUTER, 200, {"choices": [{"message": {"content": ""}, "error": {"code": 502, "message": "Lost"}}]}, "same"),
    (ROUTER, 200, error("Insufficient credits", 402), "no credit"),
    (ROUTER, 402, error("Insufficient credits", 402), "no credit"),
    (GROQ, 400, error("Failed to validate JSON. Please adjust your prompt.", "json_validate_failed"), "roomier"),
    (GROQ, 400, error("Generated JSON does not match: one of 'billing'", "json_validate_failed"), "invalid"),
    (GROQ, 413, error("Request Entity"), "row"),
    (ANTHROPIC, 400, claude("The compiled grammar is too large, which would cause issues."), "without output_config"),
    (ANTHROPIC, 400, claude("Schema is too complex for compilation."), "without output_config"),
    (ANTHROPIC, 400, claude("You have reached your specified API usage limits."), "usage limit"),
    (ANTHROPIC, 400, claude("Your credit balance is too low to access the Anthropic API."), "no credit"),
    (ANTHROPIC, 400, claude("prompt is too long: 250000 tokens > 200000 maximum"), "row"),
    (ANTHROPIC, 529, error("Overloaded", type="overloaded_error"), "same"),
    (SERVER, 500, error("Context size has been exceeded.", 500, type="server_error"), "same"),
    (SERVER, 400, error("request (976 tokens) exceeds the available context size (512 tokens)", 400), "row"),
    (SERVER, 404, {"detail": "Not Found"}, "calls fail"),
]  # fmt: skip


class Canned(Handler):
    def do_POST(self):
        self.server.seen.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, body = self.server.replies.pop() if self.server.replies else (200, GOOD)
        self.send(json.dumps(body).encode(), status)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda *_: 0.01)


def ask(server, model, status, body):
    server.replies = [(status, body)]
    lm = server.lm(model, model_type="chat")
    return Classifier(["billing", "other"])(text="I was charged twice", lm=lm)


@pytest.mark.filterwarnings("ignore::labelwright.lms.lessons.ModelWarning")
@pytest.mark.parametrize(("model", "status", "body", "outcome"), CASES)
def test_each_error_has_its_outcome(model, status, body, outcome, serve):
    server = serve(handler=Canned)
    if outcome == "invalid":
        answer = ask(server, model, status, body)
        assert (answer.label, answer.error, len(server.seen)) == (None, None, 1)
    elif outcome in ("same", "roomier") or outcome.startswith("without"):
        answer = ask(server, model, status, body)
        first, second = server.seen
        changed = {name for name in first if first[name] != second.get(name)}
        assert answer.label == "billing" and answer.confidence is None
        if outcome == "roomier":
            assert [second[name] for name in changed] == [4096]
        else:
            assert changed == set(outcome.split()[1:])
    else:
        with pytest.raises(RowError) if outcome == "row" else pytest.raises(ModelError, match=outcome):
            ask(server, model, status, body)
        assert len(server.seen) == 1


@pytest.mark.filterwarnings("ignore::labelwright.lms.lessons.ModelWarning")
def test_every_rule_on_a_status_or_a_code_has_a_case(serve, monkeypatch):
    server, used, rule_for = serve(handler=Canned), set(), faults.rule_for
    monkeypatch.setattr(faults, "rule_for", lambda error: used.add(rule := rule_for(error)) or rule)
    for model, status, body, _ in CASES:
        with contextlib.suppress(RowError, ModelError):
            ask(server, model, status, body)
    assert [rule for rule in faults.RULES if (rule.status or rule.code) and rule not in used] == []


def test_only_the_guilty_option_is_given_up_and_the_user_is_told(server, program):
    server.fault = lambda seen: Error(400, f"Bad request {server.calls}") if "temperature" in seen.body else None
    with pytest.warns(ModelWarning, match="turned down the temperature"):
        assert program(text="We sail").confidence and server.seen[-1].schema


def test_two_guilty_options_are_found(server, program):
    server.fault = lambda seen: Error(400, "Bad request") if seen.schema or "temperature" in seen.body else None
    with pytest.warns(ModelWarning, match="schema"):
        assert program(text="We sail").confidence


def test_an_option_that_one_row_loses_stays_for_the_others(server, program):
    program(text="first")
    server.fault = lambda seen: Error(400, "No logprobs here") if seen.row == "odd" and seen.alternatives == 0 else None
    with pytest.warns(ModelWarning, match="for some rows"):
        assert program(text="odd").confidence is None
    assert program(text="next").confidence


def test_a_missing_logprob_costs_only_its_own_row(server, program):
    def lose(body):
        for token in body["output"][0]["content"][0]["logprobs"]:
            token["logprob"] = None

    server.fault = lambda seen: Reply('{"label": "boat"}', chances={"boat": 1}, edit=lose) if seen.row == "a" else None
    first, second = program.predict_many(["a", "b"], num_threads=1)
    assert (first.label, first.confidence) == ("boat", None) and second.confidence


def test_slots_that_share_a_context_get_fewer_calls(server, program, monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda *_: 0.1)
    server.delay = 0.02
    server.fault = lambda seen: Error(500, "Context size has been exceeded.") if server.in_flight > 2 else None
    assert not any(each.error for each in program.predict_many(map(str, range(60)))) and server.calls < 100


def test_a_thinking_model_gets_a_limit_that_fits_its_context(server, program):
    def vllm(seen):
        if count_tokens(seen.text) + seen.limit <= 4096:
            return Reply("boat", reasoning=700)
        message = f"This model's maximum context length is 4096 tokens. However, you requested {seen.limit} output "
        return Error(400, message + f"tokens and your prompt contains at least {4097 - seen.limit} input tokens.")

    server.script = vllm
    program.set_lm(server.lm(SERVER))
    answers = program.predict_many(["short", "x" * 10_000, "x" * 20_000, "short again"], num_threads=1)
    assert [each.label for each in answers] == ["boat", "boat", None, "boat"] and "context" in answers[2].error
    assert server.seen[-1].limit == 3072 and server.seen[-2].row != "short again"


@pytest.mark.parametrize(("words", "kept"), [(5000, 2050), (4100, 4096)])
def test_a_prompt_that_ollama_cut_fails_its_row(words, kept, server, program):
    def ollama(seen):
        def edit(body):
            body["system_fingerprint"] = "fp_ollama"
            if count_tokens(seen.text) > 4096:
                body["usage"] |= {"prompt_tokens": kept, "total_tokens": kept + body["usage"]["completion_tokens"]}

        return Reply("boat", edit=edit)

    server.script = ollama
    program.set_lm(server.lm(SERVER))
    cut, whole = program.predict_many(["sailing " * (words // 2) + "boat " * (words % 1000 or 900), "sailing " * 1500])
    assert cut.label is None and f"only {kept:,} tokens" in cut.error and whole.label == "boat"


@pytest.mark.parametrize("fingerprint", ["b1-3c585b3", "fp_ollama"])
def test_confidence_is_the_share_among_the_labels(fingerprint, server):
    """llama.cpp lists alternatives unasked, and Ollama only when asked. Both count text that the grammar forbids."""

    def script(seen):
        def token(text, chance, others=()):
            listed = [(text, chance), *others] if seen.alternatives or fingerprint != "fp_ollama" else []
            top = [{"token": each, "logprob": log(share)} for each, share in listed]
            return {"token": text, "logprob": log(chance), "top_logprobs": top}

        first = token("bo", 0.0065, [("The", 0.99), ("food", 0.0035)])
        content = [token('{"label": "', 0.1), first, token("at", 0.2, [("x", 0.8)]), token('"}', 0.5, [('",', 0.5)])]

        def edit(body):
            body["system_fingerprint"], body["choices"][0]["logprobs"] = fingerprint, {"content": content}

        return Reply('{"label": "boat"}', edit=edit)

    server.script = script
    assert Classifier(LABELS)(text="x", lm=server.lm(SERVER)).confidence == pytest.approx(0.65, abs=0.001)


@pytest.mark.skipif(bool(importlib.util.find_spec("litellm")), reason="LiteLLM is installed")
@pytest.mark.parametrize("model", ["mistral/mistral-small", "bedrock/anthropic.claude", "vertex_ai/gemini-3.5-flash"])
def test_a_provider_that_needs_litellm_names_the_install_command(model, server, program):
    with pytest.raises(ModelError, match=r'pip install "dspy\[litellm\]"'):
        program(text="x", lm=dspy.LM(model, api_base=server.url, api_key="k"))
