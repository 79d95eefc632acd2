import json
import re
import resource
import signal
import threading
from pathlib import Path

import pandas as pd
import pytest
from conftest import model_flags, python, spawn
from server import STALL, Error
from world import gold_of, rows

from labelwright import Task, load
from labelwright.studies.holdout import trial

COLUMNS = ["--text", "description", "--label", "category"]
HELD_OUT = [*COLUMNS, "--test-rows", 200]


@pytest.mark.parametrize("method", ["codebook", "ape-opro", "protegi"])
def test_compile_evaluate_predict(method, cli, server, tours):
    code, output, _ = cli("compile", tours, *COLUMNS, "--method", method, "--report", "r.html", *model_flags(server))
    before, after = map(float, re.search(r"Cross-validated weighted F1: (\S+) before, (\S+) after", output).groups())
    assert code == 0 and after > before and load("classifier.json").prompt in output and Path("r.html").exists()
    assert f"{server.calls:,} calls, {server.tokens:,} tokens" in output
    assert "56 rows, 0 invalid" in cli("evaluate", "classifier.json", tours, *COLUMNS, *model_flags(server))[1]
    cli("predict", "classifier.json", tours, "--text", "description", *model_flags(server))
    table = pd.read_csv("tours.labelled.csv")
    assert (table.category == table.predicted_label).mean() > 0.6


def test_a_separate_prompt_model_and_a_bare_model_name(cli, server, serve, tours, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    writer = serve()
    flags = ["--model", "org/small", "--api-base", server.url, "--prompt-model", "big", "--prompt-api-base", writer.url]
    code, output, _ = cli("compile", tours, *COLUMNS, *flags)
    assert code == 0 and "price unknown" in output
    assert {seen.body["model"] for seen in server.seen} == {"org/small"} and all(seen.row for seen in server.seen)
    assert {seen.body["model"] for seen in writer.seen} == {"big"} and not any(seen.row for seen in writer.seen)
    assert server.keys == writer.keys == {"Bearer none"}


def test_the_budget_covers_the_held_out_rows(cli, server, tours):
    code, output, errors = cli("compile", tours, *HELD_OUT, "--method", "ape", "--max-calls", 150, *model_flags(server))
    assert code == 0 and server.calls <= 150 and "Held-out weighted F1" in output and "calls=150" in errors


def test_estimate_calls_nothing(cli, server, tours):
    low, high = re.search(r"(\d+) to (\d+) calls", cli("estimate", tours, *COLUMNS, *model_flags(server))[1]).groups()
    assert server.calls == 0
    cli("compile", tours, *COLUMNS, *model_flags(server))
    assert int(low) <= server.calls <= int(high)


def test_the_demo_needs_no_file(cli, server, tours):
    server.script = lambda seen: "Nature" if seen.row else "Nature: the outdoors"
    code, output, _ = cli("demo", *model_flags(server))
    assert code == 0 and "Held-out weighted F1" in output and len(load("tours.json").labels) == 6
    assert re.search(r"A million rows: [\d,]+ million tokens, or \$\d+", output)


def test_groups(cli, server, tours):
    frame = pd.read_csv(tours)
    pd.concat([frame.assign(city="Lisbon"), frame[frame.category < "h"].assign(city="Oslo")]).to_csv(tours, index=False)
    code, output, _ = cli("compile", tours, *COLUMNS, "--group", "city", *model_flags(server))
    assert code == 0 and re.search(r"^Oslo +14 ", output, re.M)
    assert load("classifier.json").classifiers["Oslo"].labels == ["boat", "food"]
    Path("new.csv").write_text("text,city\nWe taste,Oslo\nWe taste,Rome\n")
    code, _, errors = cli("predict", "classifier.json", "new.csv", "--group", "city", *model_flags(server))
    assert code == 0 and "row 3 (unknown group 'Rome'" in errors
    assert pd.read_csv("new.labelled.csv").predicted_label.fillna("").tolist() == ["food", ""]


def test_multiple_choice(cli, server, tours):
    server.script = lambda seen: "B" if seen.row else "Choose with care, always."
    lines = [{"q": f"Why {n}?", "article": "So.", "choices": ["x", "y", "z"], "label": "AB"[n % 2]} for n in range(20)]
    Path("exam.jsonl").write_text("\n".join(map(json.dumps, lines)))
    flags = ["--text", "q", "--options", "choices", "--passage", "article", *model_flags(server)]
    assert cli("compile", "exam.jsonl", "--method", "ampo", *flags)[0] == 0
    assert cli("predict", "classifier.json", "exam.jsonl", *flags)[0] == 0
    assert set(pd.read_json("exam.labelled.jsonl", lines=True).predicted_label) == {"B"}
    assert 'Passage: "So."' in server.seen[-1].text and server.seen[-1].text.endswith('C: "z"')


def test_compare(cli, server, tours):
    flags = ["--method", "ape", "--method", "codebook", "--grid", "breadth=1,2", "--report", "c.html"]
    code, output, _ = cli("compare", tours, *COLUMNS, *flags, *model_flags(server))
    table = pd.read_csv("comparison.csv")
    assert code == 0 and "better" in output and Path("c.html").exists()
    assert list(table.method) == ["seed prompt", "chain of thought", "ape", "ape", "codebook"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "missing.csv"], "cannot read missing.csv"),
        (["compile", "tours.csv"], "Its columns are: 'description', 'category'"),
        (["compile", "tours.csv", *COLUMNS, "--method", "best"], "--method must be one of"),
        (["compile", "tours.csv", *COLUMNS, "--breadth", "3"], "--breadth does not apply"),
        (["compile", "tours.csv", *COLUMNS, "--max-calls", "5"], "too small"),
        (["compile", "tours.csv", *COLUMNS, "--price", "cheap"], "two numbers"),
        (["compile", "tours.csv", *COLUMNS, "--encoding", "klingon"], "klingon"),
        (["compile", "tours.csv", *COLUMNS, "-o", "nowhere/a.json"], "cannot write"),
        (["compile", "tours.csv", *COLUMNS, "--report", "./tours.csv"], "would overwrite"),
        (["compare", "tours.csv", *COLUMNS, "--method", "ape", "--max-demos", "3"], "--max-demos does not apply"),
        (["compile", "tours.csv", *COLUMNS, "--share", "boat"], "--share must look like"),
        (["compare", "tours.csv", *COLUMNS, "-o", "tours.csv"], "would overwrite"),
        (["predict", "saved.json", "tours.csv", "-o", "tours.csv"], "would overwrite"),
        (["predict", "saved.json", "tours.csv", "-o", "saved.json"], "would overwrite"),
        (["predict", "saved.json", "tours.csv", "--text", "description", "-o", "a.doc"], "must end in"),
        (["evaluate", "tours.csv", "tours.csv", *COLUMNS], "not JSON"),
        (["evaluate", "missing.json", "tours.csv", *COLUMNS], "missing.json"),
    ],
)
def test_expected_errors_are_one_line(arguments, message, cli, server, tours, program):
    program.save("saved.json")
    code, _, errors = cli(*arguments, *model_flags(server))
    assert code == 1 and message in errors.splitlines()[-1] and len(errors.splitlines()) <= 2 and server.calls == 0


def test_a_bad_key_is_an_error_and_saves_nothing(cli, server, tours):
    server.fault = lambda seen: Error(401, "Incorrect API key")
    code, _, errors = cli("compile", tours, *COLUMNS, *model_flags(server))
    assert code == 1 and "key was refused" in errors and not Path("classifier.json").exists()


def test_unfinished_work_never_replaces_a_classifier(cli, server, tours):
    command = ["compile", tours, *HELD_OUT, "--method", "ape", "--report", "r.html", *model_flags(server)]
    cli(*command, "--seed", 1)
    before = Path("classifier.json").read_text(), Path("r.html").read_text()
    code, _, errors = cli(*command, "--max-calls", 150)
    assert code == 3 and "classifier.json is as it was" in errors and load("classifier.unfinished.json")
    server.calls, server.stall_seconds = 0, 30

    def interrupt(seen):
        if server.calls == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return STALL

    server.fault = interrupt
    assert cli(*command, "--instructions", "Sort it.")[0] == 130
    assert (Path("classifier.json").read_text(), Path("r.html").read_text()) == before


def test_a_worse_result_is_not_saved(cli, server, tours):
    held_out = {row.text for row in trial(Task.from_file(tours, text="description", label="category"), 8, 200, 0).test}

    def script(seen):
        if not seen.row:
            return "Sort them with care."
        return gold_of(seen.row) if (seen.row in held_out) != ("with care" in seen.text) else "boat"

    server.script = script
    code, output, errors = cli("compile", tours, *HELD_OUT, "--method", "ape", *model_flags(server))
    assert code == 4 and "worse" in output and "Saved" not in output and not Path("classifier.json").exists()
    assert load(re.search(r"It is in (.*json)", errors)[1]).instructions == "Sort them with care."


def test_compile_learns_from_every_row_and_prints_the_bill_and_recall(cli, server, tours):
    _, output, errors = cli("compile", tours, *COLUMNS, "--test-rows", 8, "--per-label", 3, *model_flags(server))
    assert "48 training rows" in errors and server.calls == 3 * 12 + 2 * 8
    assert re.search(r"In production: .* for 1,000 rows before; .* for 1,000 rows after", output)
    assert "holds 0 training texts" in output and re.search(r"^hike +2 +0\.\d+ +1\.0", output, re.M)


def test_help_imports_no_model_code():
    code = "import sys, labelwright.cli.main; print({'dspy', 'pandas', 'numpy'} & set(sys.modules))"
    assert python(code).strip() == "set()"


@pytest.mark.parametrize("end", ["kill", "ctrl-c", "full disk"])
def test_a_run_goes_on_after(end, cli, server, tours):
    command = ["compile", tours, *HELD_OUT, "--method", "ape-opro", "--threads", 4, *model_flags(server)]
    cli(*command, "-o", "clean.json")
    clean, server.calls, server.stall_seconds = server.calls, 0, 60

    def stop(seen):
        if server.calls == 80 and end != "full disk":
            first.send_signal(signal.SIGKILL if end == "kill" else signal.SIGINT)
            return STALL

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    server.fault = stop
    first = spawn(*command, preexec_fn=small_disk if end == "full disk" else None)
    errors = first.communicate(timeout=50)[1]
    assert first.returncode == {"kill": -9, "ctrl-c": 130, "full disk": 1}[end] and "Traceback" not in errors
    assert Path("classifier.json").exists() == (end == "ctrl-c") and 0 < server.calls < clean
    output = spawn(*command).communicate()[0]
    assert Path("classifier.json").read_text() == Path("clean.json").read_text()
    assert server.calls <= int(re.search(r"Cost: (\d+) calls", output)[1]) <= clean + 4


def test_label_shares_come_from_the_rows_that_are_not_held_out():
    examples = rows(4) + [row for row in rows(84, start=4) if row.label == "food"]
    split = trial(Task([], examples), per_label=2, test_rows=200, seed=0)
    assert (len(split.train), len(split.test), split.label_shares["food"]) == (8, 50, 0.88)
