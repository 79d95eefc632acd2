"""The ledger, the budget and the handling of faults, one call at a time."""

import asyncio
import copy
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import dspy
import pytest
from dspy.lm15 import Message, Response, Usage
from hypothesis import given
from hypothesis import strategies as st
from server import DROP, Error, Reply
from world import rows

from labelwright import Budget, Classifier, Ledger, evaluate, with_limits, with_price
from labelwright.errors import DataError, ModelError, RowError
from labelwright.lms import faults, pacing
from labelwright.lms.budget import Stopped


def test_threads_async_and_copies_are_counted_exactly(serve):
    server, ledger = serve(lambda seen: "fine"), Ledger()
    lm = copy.deepcopy(ledger.track(server.lm())).copy(temperature=0.5)

    async def many():
        return await asyncio.gather(*(lm.acall(f"task {number}") for number in range(30)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lm, map(str, range(30)))) == asyncio.run(many()) == [["fine"]] * 30
    assert (ledger.cost.calls, ledger.cost.tokens, ledger.cost.usd) == (60, server.tokens, pytest.approx(server.usd))


def test_cached_input_has_its_own_rate_and_list_price_ignores_it(serve):
    ledger = Ledger()
    lm = with_price(serve(lambda seen: Reply("abc", cached=80)).lm(), input=10, output=100, cached_input=1)
    ledger.track(lm)("x" * 399)
    assert ledger.cost.usd == pytest.approx((20 * 10 + 80 * 1 + 100) / 1e6)
    assert ledger.cost.list_usd == pytest.approx((100 * 10 + 100) / 1e6)


def test_a_call_without_usage_is_charged_its_worst_case(serve):
    server, ledger = serve(lambda seen: Reply("fine", usage=False)), Ledger()
    ledger.track(server.lm(max_tokens=50))("hello")
    assert ledger.cost.estimated and ledger.cost.output_tokens == 50 and ledger.cost.input_tokens > server.input_tokens


def test_an_unknown_price_is_never_zero(server, program):
    program.set_lm(server.lm("hosted_vllm/mystery"))
    cost = evaluate(program, rows(1)).cost
    assert cost.usd is None and cost.list_usd is None and "unknown" in str(cost) and cost.by("model").usd.isna().all()


def test_two_servers_with_one_model_name_share_no_answers(serve, program):
    for label in ("boat", "food"):
        server = serve(lambda seen, label=label: label)
        program.set_lm(server.lm(cache=True))
        assert evaluate(program, rows(1)).predicted == evaluate(program, rows(1)).predicted == [label] * 4
        assert server.calls == 4


class Greedy:
    """A model with the worst tokeniser there could be, which always writes up to its limit."""

    def __init__(self):
        self.counts = []

    def complete(self, request):
        usage = Usage(len(request.messages[0].text.encode()) + 100, request.config.max_tokens)
        self.counts.append(usage.total_tokens)
        time.sleep(0.001)
        return Response(None, request.model, Message.assistant("x"), "stop", usage)


@given(st.integers(0, 9000), st.integers(0, 20), st.lists(st.text(min_size=1), max_size=20), st.integers(1, 500))
def test_no_budget_is_ever_exceeded(tokens, calls, prompts, limit):
    engine, ledger = Greedy(), Ledger(Budget(tokens=tokens, calls=calls, usd=0.004))
    lm = ledger.track(with_price(dspy.LM("fake/x", engine=engine, max_tokens=limit), input=1, output=1))
    with ThreadPoolExecutor(8) as pool:
        ends = [future.exception() for future in [pool.submit(lm, prompt) for prompt in prompts]]
    assert sum(engine.counts) == ledger.cost.tokens <= min(tokens, 4000) and len(engine.counts) <= calls
    assert all(end is None or isinstance(end, Stopped) for end in ends)


@pytest.mark.parametrize("caps", [{"usd": -1}, {"calls": "9"}, {"tokens": float("nan")}, {"seconds": True}])
def test_bad_caps(caps):
    with pytest.raises(DataError, match=next(iter(caps))):
        Budget(**caps)


def test_a_dropped_call_is_charged_and_a_refused_one_is_not(server, program):
    for fault, is_charged in [(DROP, True), (Error(500), False)]:
        server.calls = 0
        server.fault = lambda seen, fault=fault: fault if server.calls == 1 else None
        cost = evaluate(program, rows(1)[:1]).cost
        assert cost.calls == 2 and cost.estimated == (cost.tokens > cost.list_tokens) == is_charged


def test_retry_after_is_obeyed_up_to_the_ceiling(server, program, monkeypatch):
    for module in (faults, pacing):
        monkeypatch.setattr(module, "MAX_RETRY_AFTER", 1.5)
    waits = {1: 1, 2: 3600}
    server.fault = lambda seen: Error(429, headers={"Retry-After": waits[server.calls]}) if server.calls < 3 else None
    program(text="x")
    first, second = (later.at - earlier.at for earlier, later in pairwise(server.seen))
    assert first >= 1 and 1.5 <= second < 30


def test_concurrency_backs_off(server, program):
    server.delay = 0.02
    server.fault = lambda seen: Error(429, headers={"Retry-After": 0}) if server.in_flight > 4 else None
    assert not any(each.error for each in program.predict_many(map(str, range(150)), num_threads=32))
    assert server.calls < 300


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 40}])
def test_rate_limits(limit, server, program):
    program.set_lm(with_limits(server.lm(), **limit))
    started = time.monotonic()
    program.predict_many(map(str, range(8)))
    assert server.tokens >= 8 * 40 and server.seen[-1].at - started >= 7 * 0.05


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("logprobs", "You are not allowed to request logprobs from this model"),
        ("response_format", "This response_format type is unavailable now"),
        ("max_tokens", "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ("temperature", "Bad request"),
    ],
)
def test_a_rejected_option_is_given_up_once(option, message, server, program):
    server.fault = lambda seen: Error(400, message) if option in seen.body else None
    program.set_lm(server.lm("hosted_vllm/picky"))
    assert program(text="We sail").label == "boat"
    calls = server.calls
    program(text="again")
    assert server.calls == calls + 1 and server.seen[-1].limit
    assert option == "response_format" or server.seen[-1].schema


def test_a_small_limit_and_a_system_message_are_given_up(server):
    def reject(seen):
        if seen.limit < 1000:
            return Error(400, "max_output_tokens is below the minimum")
        return Error(400, "System role not supported") if "instructions" in seen.body else None

    server.fault, classifier = reject, Classifier(["boat", "food"], framing="system")
    assert classifier(text="We sail").label == "boat" and server.seen[-1].head == classifier.prompt


def test_one_rejected_row_costs_the_others_nothing(server, program):
    program(text="first")
    server.fault = lambda seen: Error(400, "Bad request") if seen.row == "odd" else None
    with pytest.raises(RowError, match="Bad request"):
        program(text="odd")
    assert program(text="next").confidence and server.calls == 3


def test_a_name_that_dspy_does_not_know(program):
    with pytest.raises(ModelError, match="provider/model"):
        program(text="x", lm=dspy.LM("nonsense"))


def test_a_server_that_only_fails_ends_in_an_error(server, program, monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda *_: 0.001)
    for fault in (Error(500), Error(400, "Bad request"), DROP):
        server.fault = lambda seen, fault=fault: fault
        with pytest.raises(ModelError, match="calls fail"):
            evaluate(program, rows(1))


def test_a_row_that_always_crashes_the_server_fails_alone(server, program, monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda *_: 0.001)
    server.fault = lambda seen: Error(500) if seen.row == "poison" else None
    predictions = program.predict_many(["a", "poison", "b"], num_threads=1)
    assert [bool(each.error) for each in predictions] == [False, True, False]
