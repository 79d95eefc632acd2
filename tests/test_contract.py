"""What every teleprompter promises, checked against the fake world's server."""

import random
import signal
import threading
import time
from collections import Counter

import dspy
import pytest
import world
from server import DROP, STALL, Error, Reply
from world import LABELS, SEED, World

from labelwright import Budget, Classifier, Router, Task, compare, evaluate, load, with_price
from labelwright.errors import BudgetError, DataError, ModelError, RunFolderError
from labelwright.lms.journal import Journal
from labelwright.optimizers import AMPO, APE, APEOPRO, OPRO, Calibrate, CodebookSearch, ProTeGi
from labelwright.optimizers.search.optimizer import CompileWarning

pytestmark = pytest.mark.filterwarnings("ignore::labelwright.optimizers.search.optimizer.CompileWarning")

REWRITERS = [APE, OPRO, APEOPRO, ProTeGi, AMPO]
SEARCHERS = [*REWRITERS, CodebookSearch]
ALL = [*SEARCHERS, Calibrate]


@pytest.fixture(params=[False, True], ids=["one label", "several"])
def multi_label(request):
    return request.param


@pytest.fixture
def program(multi_label):
    return Classifier(LABELS, SEED, multi_label=multi_label)


@pytest.fixture
def rows(multi_label):
    return world.several if multi_label else world.rows


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.__name__)


def make(method, **options):
    return method(**({"depth": 3 if method is AMPO else 2} if method in REWRITERS else {}) | options)


def outcome(compiled):
    table = compiled.report.candidates
    return compiled.dump_state(), table[["parent", "round", "status", "score", "prompt"]].to_json()


@each(SEARCHERS)
def test_improves_and_leaves_the_student_alone(method, server, program, rows):
    before = program.dump_state()
    compiled = make(method).compile(program, trainset=rows())
    assert program.dump_state() == before and program.report is None
    assert compiled.report.best_score > compiled.report.seed_score
    assert evaluate(compiled, rows(start=10)).weighted_f1 > evaluate(program, rows(start=10)).weighted_f1
    assert compiled.labels == LABELS and not compiled._compiled and compiled.lm is None


@each(ALL)
def test_the_bill_is_the_servers_and_nothing_is_paid_twice(method, server, program, rows):
    cost = make(method).compile(program, trainset=rows()).report.cost
    assert (cost.calls, cost.input_tokens, cost.output_tokens) == (
        server.calls,
        server.input_tokens,
        server.output_tokens,
    )
    assert cost.usd == pytest.approx(server.usd) == cost.list_usd and not cost.estimated
    assert cost.by("model", "phase", "round").usd.sum() == pytest.approx(cost.usd)
    assert max(Counter(repr(seen.body) for seen in server.seen if seen.row).values()) == 1


@each(ALL)
def test_the_report_holds_every_candidate(method, server, program, rows):
    report = make(method).compile(program, trainset=rows()).report
    table = report.candidates
    assert list(table.id) == list(range(len(table))) and table.origin[0] == "seed"
    assert (table.parent[1:] < table.id[1:]).all() and (table.length == table.prompt.str.len()).all()
    assert table[table.status == "chosen"].score.tolist() == [report.best_score]
    assert (table.score.notna() == (table.rows == table.rows.max())).all()


@each(ALL)
def test_what_was_scored_is_what_ships(method, server, program, rows, tmp_path):
    compiled = make(method).compile(program, trainset=rows())
    scored = [seen.body for seen in server.seen]
    compiled.save(tmp_path / "saved.json")
    loaded = load(tmp_path / "saved.json")
    loaded(text=next(row.text for row in reversed(compiled.report.evaluation.rows) if row.text not in loaded.prompt))
    assert server.seen[-1].body in scored


@each(ALL)
def test_no_row_is_scored_by_a_prompt_that_shows_it(method, server, program, rows):
    program.demos = rows()[:3]
    compiled = make(method).compile(program, trainset=rows())
    assert compiled.demos[:3] == program.demos
    assert not [seen for seen in server.seen if seen.row and seen.row in seen.head]


@each(ALL)
def test_test_rows_are_seen_last_and_by_no_prompt(method, server, program, rows):
    held_out = rows(3, start=50)
    report = make(method).compile(program, trainset=rows(), testset=held_out).report
    mentions = [any(row.text in seen.text for row in held_out) for seen in server.seen]
    assert mentions == sorted(mentions) and all(seen.row for seen in server.seen[mentions.index(True) :])
    assert len(report.held_out_after.gold) == len(report.held_out_before.gold) == 12
    assert report.cost.calls == server.calls


@each(REWRITERS)
def test_the_seed_stands_when_nothing_beats_it(method, serve, program, rows):
    world = World()
    server = serve(lambda seen: world(seen) if seen.row else f"Sort the tour somehow, way {random.random()}.")
    program.set_lm(server.lm())
    compiled = make(method).compile(program, trainset=rows())
    assert compiled.instructions == SEED and len(compiled.report.candidates) > 1


@each(SEARCHERS)
@pytest.mark.parametrize(
    "reply",
    [
        "",
        Reply("To taste means food. To cli", "length"),
        "<think>To taste means food",
        SEED.upper(),
        "I'm sorry, I can't.",
    ],
)
def test_unusable_proposals_are_never_scored(method, reply, server, program, rows):
    server.fault = lambda seen: None if seen.row else Reply(reply) if isinstance(reply, str) else reply
    compiled = make(method, **{"steps": ["definitions"]} if method is CodebookSearch else {}).compile(
        program, trainset=rows()
    )
    assert compiled.prompt == program.prompt
    assert {seen.head for seen in server.seen if seen.row} == {program.prompt}


@each(REWRITERS)
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("To taste means food. " * 90, "too long"),
        ("To taste means food. " + " ".join(r.text for r in world.rows(1)), "copies a"),
    ],
    ids=["long", "copy"],
)
def test_guards_are_on_by_default_and_off_as_published(method, reply, status, server, program, rows):
    asks = ("instruction and nothing", "a score,", "rule and nothing")
    server.fault = lambda seen: Reply(reply) if any(ask in seen.text for ask in asks) else None
    with pytest.warns(CompileWarning, match="no usable proposal"):
        guarded = method(depth=1).compile(program, trainset=rows())
    assert guarded.instructions == SEED and guarded.report.candidates.status.str.contains(status).any()
    assert method.as_published(depth=1).compile(program, trainset=rows()).instructions == reply.strip()


@each([APE, OPRO, APEOPRO])
def test_proposals_differ_with_the_cache_on_and_a_rerun_is_free(method, serve, program, rows):
    server = serve(World(vary=True))
    program.set_lm(server.lm(cache=True))
    first = make(method, depth=1).compile(program, trainset=rows())
    assert first.report.candidates.instructions.nunique() == 6
    calls, again = server.calls, make(method, depth=1).compile(program, trainset=rows())
    assert server.calls == calls and again.report.cost.usd == 0 and outcome(again) == outcome(first)
    assert again.report.cost.list_usd == first.report.cost.list_usd > 0


@each(ALL)
def test_calls_run_concurrently(method, server, program, rows):
    server.delay = 0.02
    make(method, num_threads=6).compile(program, trainset=rows())
    assert 3 <= server.most_in_flight <= 6


@each(SEARCHERS)
@pytest.mark.parametrize("cap", ["calls", "tokens", "usd"])
def test_a_cap_is_never_exceeded(method, cap, server, serve, program, rows):
    whole = getattr(make(method).compile(program, trainset=rows(12)).report.cost, cap)
    counting, faults = serve(), random.Random(0)
    counting.fault = lambda seen: faults.choice([Error(500), DROP, *[None] * 38])
    counting.delay, limit = 0.005, type(whole)(whole * 0.75)
    with dspy.context(lm=counting.lm()):
        report = make(method, budget=Budget(**{cap: limit}), num_threads=32).compile(program, trainset=rows(12)).report
    assert getattr(counting, cap) <= getattr(report.cost, cap) + 1e-12 and getattr(counting, cap) <= limit
    assert report.stop_reason == "budget" and report.best_score >= report.seed_score


@each(ALL)
def test_a_deadline_ends_a_stalled_run(method, server, program, rows):
    server.fault, server.stall_seconds = lambda seen: STALL if server.calls > 10 else None, 30
    report = make(method, budget=Budget(seconds=0.3)).compile(program, trainset=rows()).report
    assert report.stop_reason == "budget" and report.seconds < 20 and report.cost.estimated


@each(ALL)
def test_hopeless_budgets_are_refused_before_any_call(method, server, program, rows):
    with pytest.raises(BudgetError, match="too small"):
        make(method, budget=Budget(calls=10)).compile(program, trainset=rows())
    program.set_lm(server.lm("hosted_vllm/unpriced"))
    with pytest.raises(BudgetError, match="needs a price"):
        make(method, budget=Budget(usd=1)).compile(program, trainset=rows())
    assert server.calls == 0


def test_the_default_cap_applies_and_says_so(server, program, rows):
    program.set_lm(with_price(server.lm(), input=500, output=500))
    with pytest.warns(CompileWarning, match=r"default budget \(usd=5\)"):
        report = APE(depth=50).compile(program, trainset=rows()).report
    assert report.stop_reason == "budget" and server.tokens * 500 / 1e6 > report.cost.usd * 0.9 and report.cost.usd <= 5


@pytest.mark.parametrize("caps", [{"seconds": 600}, {"calls": 100_000}, {"tokens": 10**9}])
def test_a_cap_replaces_only_its_own_default(caps, server, program, rows):
    program.set_lm(with_price(server.lm(), input=500, output=500))
    with pytest.warns(CompileWarning, match=r"default budget \(usd=5\)"):
        assert APE(depth=50, budget=Budget(**caps)).compile(program, trainset=rows()).report.cost.usd <= 5
    program.set_lm(with_price(server.lm(), input=500, output=500))
    options = {"budget": Budget(**caps), "chain_of_thought": False, "test_rows": 4}
    table = compare(program, Task(LABELS, rows(12)), [APE(depth=200, guards=False, selector="full")], **options)
    assert table.spent_usd.sum() <= 5 and "budget" in set(table.stop_reason)
    with pytest.raises(BudgetError, match="calls=20000"):
        APE(budget=Budget(usd=10**6)).compile(program, trainset=rows(2600))


@each(ALL)
def test_a_result_that_held_out_rows_call_worse_is_not_returned(method, server, program, rows, tmp_path):
    """On these rows the seed's answer, "boat", is nearly always right."""
    misleading = [row.copy(label="boat").with_inputs("text") for row in rows(10, start=50)]
    with pytest.warns(CompileWarning, match="rejected, and the student stands"):
        result = make(method, run_dir=tmp_path).compile(program, trainset=rows(), testset=misleading)
    assert result.dump_state() == program.dump_state() == load(tmp_path / "best.json").dump_state()
    assert result.report.stop_reason == "worse" and result.report.gain.high < 0
    assert load(tmp_path / "rejected.json").dump_state() == result.report.rejected.dump_state() != program.dump_state()


@each(ALL)
def test_the_production_bill_is_reported(method, server, program, rows):
    compiled = make(method).compile(program, trainset=rows())
    for each_program, bill in [(program, compiled.report.seed_bill), (compiled, compiled.report.bill)]:
        cost = evaluate(each_program, rows(start=10)).cost
        assert bill == pytest.approx((cost.tokens / 24, 1000 * cost.usd / 24), rel=0.05)


@each(ALL)
def test_the_estimate_holds_the_real_run(method, server, program, rows):
    server.script = World(vary=True)
    estimate = make(method).estimate(program, trainset=rows(10))
    assert server.calls == 0
    cost = make(method).compile(program, trainset=rows(10)).report.cost
    for name in ("calls", "tokens", "usd"):
        low, high = getattr(estimate, name)
        assert low <= getattr(cost, name) <= high


@each(ALL)
def test_a_fifth_of_calls_failing_changes_nothing(method, server, serve, program, rows):
    clean = make(method).compile(program, trainset=rows())
    flaky, faults = serve(), random.Random(1)
    flaky.fault = lambda seen: faults.choice(
        [Error(429, headers={"Retry-After": 0}), Error(500), DROP, STALL, *[None] * 16]
    )
    with dspy.context(lm=flaky.lm(timeout=0.25)):
        compiled = make(method).compile(program, trainset=rows())
    assert outcome(compiled) == outcome(clean) and flaky.calls > server.calls
    assert compiled.report.cost.list_tokens == clean.report.cost.list_tokens


@each(ALL)
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (Error(401, "Incorrect API key: sk-secret-key", "invalid_api_key"), "key was refused"),
        (Error(429, "You exceeded your quota", "insufficient_quota"), "no credit"),
        (Error(404, "The model does not exist", "model_not_found"), "model is unknown"),
    ],
)
def test_a_fatal_error_stops_the_run_with_its_cause(method, error, cause, server, program, rows):
    server.fault = lambda seen: error if server.calls > 5 else None
    with pytest.raises(ModelError, match=cause) as raised:
        make(method, num_threads=4).compile(program, trainset=rows())
    assert server.calls <= 10 and "sk-secret" not in str(raised.value)


@each(ALL)
def test_a_server_that_is_down_stops_the_run(method, server, program, rows):
    server.stop()
    with pytest.raises(ModelError, match="cannot be reached"):
        make(method).compile(program, trainset=rows())


@each(ALL)
def test_bad_rows_are_named_and_sink_nothing(method, server, program, rows):
    train = rows()
    faults = {
        train[2].text: Error(400, "too big", "context_length_exceeded"),
        train[7].text: Reply("", "content_filter"),
    }
    server.fault = lambda seen: faults.get(seen.row)
    with pytest.warns(CompileWarning, match="row 3 .*row 8"):
        report = make(method).compile(program, trainset=rows(start=10), valset=train).report
    assert report.evaluation.invalid == 0 and len(report.evaluation.gold) == 22 and report.scored_on == "validation"


@each(ALL)
def test_a_model_that_rejects_every_option_still_compiles(method, server, program, rows):
    def reject(seen):
        for option in ("temperature", "logprobs", "response_format"):
            if option in seen.body:
                return Error(400, f"Unsupported parameter: '{option}'")
        return Reply("", "length") if seen.limit < 2000 else None

    server.fault = reject
    with dspy.context(lm=server.lm("hosted_vllm/reasoner")):
        compiled = make(method).compile(program, trainset=rows())
        assert (compiled(text="We sail").confidence is None) == (method in REWRITERS)
    assert compiled.report.evaluation.invalid == 0 and compiled.report.cost.usd is None
    assert compiled.report.best_score > compiled.report.seed_score


@each(SEARCHERS)
def test_raising_the_budget_continues_the_run(method, server, program, rows, tmp_path):
    whole = make(method).compile(program, trainset=rows(12))
    calls, server.calls = server.calls, 0
    capped = make(method, budget=Budget(calls=calls * 2 // 3), run_dir=tmp_path).compile(program, trainset=rows(12))
    assert capped.report.stop_reason == "budget"
    paid = server.calls
    make(method, budget=Budget(calls=calls * 2 // 3), run_dir=tmp_path).compile(program, trainset=rows(12))
    assert server.calls == paid
    resumed = make(method, run_dir=tmp_path).compile(program, trainset=rows(12))
    assert outcome(resumed) == outcome(whole) and resumed.report.cost.calls == server.calls
    assert server.calls <= calls + 48  # the capped run may have completed one score that the whole run had no use for


@each(ALL)
def test_ctrl_c_leaves_the_best_so_far_and_the_run_goes_on(method, server, program, rows, tmp_path):
    whole, half = make(method).compile(program, trainset=rows()), server.calls * 2 // 3
    server.calls, server.stall_seconds = 0, 30

    def interrupt(seen):
        if server.calls == half:
            threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
            return STALL

    server.fault, started = interrupt, time.monotonic()
    stopped = make(method, run_dir=tmp_path).compile(program, trainset=rows())
    assert stopped.report.stop_reason == "interrupted" and time.monotonic() - started < 20
    assert load(tmp_path / "best.json").prompt == stopped.prompt
    assert outcome(make(method, run_dir=tmp_path).compile(program, trainset=rows())) == outcome(whole)


@each(ALL)
def test_a_folder_of_another_run_is_refused(method, server, serve, program, rows, tmp_path):
    make(method, run_dir=tmp_path).compile(program, trainset=rows())
    calls = server.calls
    with pytest.raises(RunFolderError, match="other data"):
        make(method, run_dir=tmp_path).compile(program, trainset=rows(7))
    with pytest.raises(RunFolderError, match="other settings"):
        make(method, run_dir=tmp_path, metric="accuracy").compile(program, trainset=rows())
    with pytest.raises(RunFolderError, match="other models"), dspy.context(lm=serve().lm()):
        make(method, run_dir=tmp_path).compile(program, trainset=rows())
    holder = Journal(tmp_path)
    with pytest.raises(RunFolderError, match="in use"):
        make(method, run_dir=tmp_path).compile(program, trainset=rows())
    holder.close()
    assert server.calls == calls
    for path in tmp_path.iterdir():
        assert b"sk-secret" not in path.read_bytes() and b"127.0.0.1" not in path.read_bytes()


@each(SEARCHERS)
def test_groups_share_one_budget_and_one_file(method, server, tmp_path):
    router = Router({"Lisbon": Classifier(LABELS, SEED), "Oslo": Classifier(LABELS[:2], SEED)})
    train = [
        row.copy(group=group, text=f"{row.text} in {group}").with_inputs("text", "group")
        for group, classifier in router.classifiers.items()
        for row in world.rows()
        if row.label in classifier.labels
    ]
    compiled = make(method, budget=Budget(calls=130)).compile(router, trainset=train)
    assert (
        server.calls == compiled.report.cost.calls == sum(r.cost.calls for r in compiled.report.groups.values()) <= 130
    )
    assert all(report.candidates.score.notna().sum() > 1 for report in compiled.report.groups.values())
    compiled.save(tmp_path / "all.json")
    loaded = load(tmp_path / "all.json")
    assert list(evaluate(loaded, train).by_group.rows) == [24, 12]
    known, unknown = loaded.predict_many([{"text": "We sail", "group": " oslo"}, {"text": "We sail", "group": "Rome"}])
    assert known.label == "boat" and unknown.label is None and "unknown group 'Rome'" in unknown.error


@each(ALL)
def test_bad_arguments_are_named(method, server, program, rows):
    for options, message in [
        ({"metric": "f1"}, "metric"),
        ({"num_threads": 0}, "num_threads"),
        ({"budget": 5}, "Budget"),
    ]:
        with pytest.raises(DataError, match=message):
            method(**options)
    for train, message in [([], "no rows"), ([*rows(), rows()[0].copy(label="spa").with_inputs("text")], "spa")]:
        with pytest.raises(DataError, match=message):
            method().compile(program, trainset=train)
    with pytest.raises(DataError, match=r"no share for|with several"):
        method(label_shares={"boat": 1}).compile(program, trainset=rows())
    assert server.calls == 0
