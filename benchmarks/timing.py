"""Time every feature through Python, async and the command line, against a scripted server in its own process."""

import asyncio
import contextlib
import csv
import io
import json
import logging
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Literal

from common import HERE, Results, hardware

sys.path.append(str(HERE.parent / "tests"))

import dspy
from server import Reply, Server
from world import always

from labelwright import Budget, Classifier, Task, audit, diff, load, suggest
from labelwright.lms.embedders import DEFAULT_MODEL
from labelwright.optimizers import APEOPRO, Calibrate, CodebookSearch, Distill
from labelwright.studies import html_report
from labelwright.studies.peers import with_feedback

MODEL = "openai/gpt-4o-mini"
NO_CAP = Budget(calls=10**9, usd=10**6)


def script(seen):
    """Right on about 6 rows in 10, and on other rows under each prompt."""
    if "Your output fields" in seen.text:
        return always("kind 0" if "`label`" in seen.text[:150] else f"Sort it, way {random.random()}.")(seen)
    if body := re.findall(r'^body: "(.*?):', seen.text, re.MULTILINE):
        kinds = body[-1].split(" and ") if hash(seen.text) % 10 < 8 else ["kind 0"]
        answer = {"labels": kinds} if '"labels"' in seen.text else {"label": kinds[0]}
        return Reply(json.dumps(answer), chances={"kind 0": 0.1, **dict.fromkeys(kinds, 0.4)})
    if seen.row is None:
        return f"Sort it, way {random.random()}."
    label = seen.row.partition(":")[0] if hash(seen.text) % 10 < 6 else "kind 0"
    return Reply(json.dumps({"label": label}), chances={"kind 0": 0.2, "kind 1": 0.1, label: 0.7})


def serve(delay, is_always_right, pipe):
    server = Server((lambda seen: seen.row.partition(":")[0]) if is_always_right else script)
    server.delay, server.keep = delay, False
    pipe.send(server.url)
    while pipe.recv():
        pipe.send(server.calls)


class Remote:
    def __init__(self, delay=0.0, is_always_right=False):
        self._pipe, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(delay, is_always_right, theirs), daemon=True).start()
        self.url = self._pipe.recv()
        self.lm = dspy.LM(MODEL, "chat", api_base=self.url, api_key="none", cache=False)
        self.flags = ["--model", MODEL, "--api-base", self.url]

    def calls(self):
        self._pipe.send(True)
        return self._pipe.recv()

    def measure(self, job):
        """Seconds, and calls by the server's count."""
        before = self.calls()
        with dspy.context(lm=self.lm):
            return seconds(job), self.calls() - before


def seconds(job):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        job()
        return round(time.perf_counter() - start, 3)


def data(rows, labels):
    names = [f"kind {number}" for number in range(labels)]
    texts = [f"{names[n % labels]}: a customer's message of ordinary length, number {n}" for n in range(rows)]
    examples = [dspy.Example(text=text, label=text.partition(":")[0]).with_inputs("text") for text in texts]
    return Classifier(names), examples


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        lines = (
            (f"kind {n % 6}: a customer's message of ordinary length, number {n}", f"kind {n % 6}") for n in range(rows)
        )
        csv.writer(file).writerow(["text", "label"])
        csv.writer(file).writerows(lines)
    return path


def command(*arguments, program=("-m", "labelwright.cli")):
    """Seconds and peak megabytes of a new process."""
    start = time.perf_counter()
    environment = {**os.environ, "DSPY_CACHEDIR": tempfile.mkdtemp(dir=".")}
    process = subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)], stdout=subprocess.PIPE, env=environment
    )
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.01)
    assert process.returncode == 0
    return {"seconds": round(time.perf_counter() - start, 2), "MB": peak // 1024}


def reading():
    import pandas as pd

    table = {}
    for rows in (6_000, 60_000):
        frame = pd.read_csv(write_csv("rows.csv", rows))
        frame.to_json("rows.jsonl", orient="records", lines=True)
        frame.to_parquet("rows.parquet")
        frame.to_excel("rows.xlsx")
        for kind in ("csv", "jsonl", "parquet", "xlsx"):
            table[f"{kind} {rows}"] = seconds(lambda kind=kind: Task.from_file(f"rows.{kind}"))
    return table


def gepa(server, calls):
    return dspy.GEPA(with_feedback, max_metric_calls=calls, reflection_lm=server.lm, num_threads=16)


def compile_overhead():
    """Milliseconds a call, with an instant server."""
    server, table = Remote(), {}
    server.measure(lambda: APEOPRO(depth=1).compile(*data(12, 6)[:1], trainset=data(12, 6)[1]))
    for rows, labels in [(60, 6), (6000, 6), (1000, 1000)]:
        program, train = data(rows, labels)
        size = {"depth": 5, "breadth": 5} if rows == 60 else {"depth": 1, "breadth": 2}
        for name, method in [("APEOPRO", APEOPRO(budget=NO_CAP, **size)), ("GEPA", gepa(server, rows + 500))]:
            took, calls = server.measure(lambda m=method, p=program, t=train: m.compile(p, trainset=t))
            table[f"{name} {rows} rows {labels} labels"] = round(1000 * took / calls, 2)
    return table


def compile_with_latency():
    """At 300 ms a call and 16 threads. GEPA is given as many calls as APE-OPRO made."""
    server, (program, train) = Remote(0.3), data(60, 6)
    ours = server.measure(lambda: APEOPRO().compile(program, trainset=train))
    codebook = server.measure(lambda: CodebookSearch().compile(program, trainset=train))
    theirs = server.measure(lambda: gepa(server, ours[1]).compile(program, trainset=train))
    return {"APEOPRO": ours, "CodebookSearch": codebook, "GEPA": theirs}


def calibrate_resume_report():
    server, table = Remote(), {}
    for rows, labels in [(60, 6), (600, 77), (6000, 6)]:
        program, train = data(rows, labels)
        program.set_lm(server.lm)
        method, done = Calibrate(run_dir=f"calibrate-{rows}"), []
        for step in ("calibrate", "resume"):
            table[f"{step} {rows}"] = seconds(
                lambda m=method, p=program, t=train, d=done: d.append(m.compile(p, trainset=t))
            )
        table[f"report {rows}"] = seconds(lambda d=done: html_report(d[0]))
    return table


def best_rates(jobs):
    """Rows a second for each job, given as its rows and a function. They take turns, and the best of three counts."""
    rounds = [{name: rows / seconds(job) for name, (rows, job) in jobs.items()} for _ in range(3)]
    return {name: round(max(each[name] for each in rounds)) for name in jobs}


def both_ways(name, program, texts):
    return {
        f"predict_many, {name}": (len(texts), lambda: program.predict_many(texts)),
        f"apredict_many, {name}": (len(texts), lambda: asyncio.run(program.apredict_many(texts))),
    }


def bulk():
    server, (program, rows) = Remote(), data(10_000, 6)
    texts = [row.text for row in rows]
    fields = {"text": dspy.InputField(), "label": (Literal[tuple(program.labels)], dspy.OutputField())}
    plain = dspy.Predict(dspy.Signature(fields, program.instructions))
    jobs = {
        f"Predict.batch, {threads} threads": (
            1000,
            partial(plain.batch, rows[:1000], threads, disable_progress_bar=True),
        )
        for threads in (1, 4, 16)
    }
    jobs["single calls"] = 1000, lambda: [program(text=text) for text in texts[:1000]]
    jobs |= both_ways("1000", program, texts[:1000]) | both_ways("10000", program, texts)
    program.save("saved.json")
    jobs["command"] = 10_000, partial(command, "predict", "saved.json", write_csv("rows.csv", 10_000), *server.flags)
    with dspy.context(lm=server.lm):
        for name, embedder in [("n-grams", None), ("embedder", DEFAULT_MODEL)]:
            fitted = Calibrate(embedder=embedder).compile(program, trainset=rows[:120])
            assert len(fitted.calibration.local) == (2 if embedder else 1)
            jobs |= both_ways(name, fitted, texts[:1000])
        return best_rates(jobs)


def local_answers():
    """A distilled classifier on rows that it is sure of, beside sentence-transformers and scikit-learn."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    server, (program, rows) = Remote(is_always_right=True), data(5000, 6)
    random.Random(0).shuffle(rows)
    texts, labels = [row.text for row in rows], [row.label for row in rows]
    program.set_lm(server.lm)
    done = []
    table = {"distill": seconds(lambda: done.append(Distill().compile(program, unlabelled=texts[:2000])))}
    cheap, fresh = done[0], texts[2000:]
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    head = LogisticRegression().fit(encoder.encode(texts[:300]), labels[:300])
    peer = {"peer": (len(fresh), lambda: head.predict(encoder.encode(fresh)))}
    table |= best_rates(both_ways("distilled", cheap, fresh) | peer)
    table["one row, ms"] = seconds(lambda: [cheap(text=text) for text in fresh[:1000]])
    table["peer, one row, ms"] = 5 * seconds(lambda: [head.predict(encoder.encode([text])) for text in fresh[:200]])
    table["local share"] = round(cheap.monitor.local_share, 3)
    cheap.save("cheap.json")
    for count in (4000, 20_000):
        table[f"predict {count}"] = command("predict", "cheap.json", write_csv("rows.csv", count), *server.flags)
    return table


COLD = 'import sys, dspy; lm = dspy.LM("openai/gpt-4o-mini", "chat", api_base=sys.argv[1], api_key="k", cache=False); '
COLD_OURS = COLD + 'import labelwright; labelwright.load("saved.json", lm=lm)(text="kind 0: a")'
COLD_PLAIN = COLD + 'p = dspy.Predict("text -> label"); p.load("plain.json"); p(text="kind 0: a", lm=lm)'


def command_line():
    server, table = Remote(), {}
    data(0, 6)[0].save("saved.json")
    dspy.Predict("text -> label").save("plain.json")
    for name, code in [("cold load and call", COLD_OURS), ("cold plain DSPy", COLD_PLAIN)]:
        table[name] = min(command(server.url, program=("-c", code))["seconds"] for _ in range(5))
    table["--help"] = min(command("--help")["seconds"] for _ in range(3))
    for rows in (600, 6000):
        table[f"compile {rows}"] = command("compile", write_csv("rows.csv", rows), *server.flags)
    table["predict 2000"] = command("predict", "saved.json", write_csv("rows.csv", 2000), *server.flags)
    return table


def write_tickets(path, rows):
    """Two text columns of varied words, and up to two labels a row."""
    rng, words = (
        random.Random(rows),
        [f"{a}{b}{c}" for a in "bdgklmprst" for b in "aeiou" for c in ("n", "rk", "st", "p")],
    )
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["subject", "body", "label", "tags"])
        for number in range(rows):
            kinds = [f"kind {number % 6}", *[f"kind {rng.randrange(6)}"] * (number % 2)]
            table.writerow(
                [kinds[0], f"{' and '.join(kinds)}: {' '.join(rng.sample(words, 12))}", kinds[0], ";".join(kinds)]
            )
    return path


TEXTS = ["--text", "subject", "--text", "body"]


def life_steps(rows):
    """Each as a function, and as a command's arguments."""
    import pandas as pd

    file, test = write_tickets("rows.csv", rows), write_tickets("test.csv", rows + 1)
    frame, names, one = pd.read_csv(file), [f"kind {number}" for number in range(6)], ["one.json"]
    plain, tagger = (Classifier(names, inputs=["subject", "body"], multi_label=each) for each in (False, True))
    compile_ = CodebookSearch().compile
    return {
        "compile, two columns": (lambda: compile_(plain, trainset=frame), ["compile", file, *TEXTS, "-o", *one]),
        "compile, several labels": (
            lambda: compile_(tagger, trainset=frame.assign(label=frame.tags)),
            ["compile", file, *TEXTS, "--label", "tags", "--multi-label", "-o", "several.json"],
        ),
        "compile --from": (
            lambda: compile_(load(*one), trainset=frame),
            ["compile", file, "--from", *one, "-o", "two.json"],
        ),
        "predict, several labels": (
            lambda: load("several.json").predict_many(pd.read_csv(test)).to_frame(),
            ["predict", "several.json", test, "--review", "check.xlsx"],
        ),
        "diff": (lambda: diff(load(*one), load("two.json"), pd.read_csv(test)), ["diff", *one, "two.json", test]),
        "audit": (lambda: audit(load(*one), frame), ["audit", *one, file]),
    }


def life_cycle():
    """Seconds for each later feature, in Python and as a command, at a usual size and ten times that."""
    import pandas as pd

    server, table = Remote(), {}
    dspy.configure(lm=server.lm)
    for rows in (400, 4000):
        for name, (job, arguments) in life_steps(rows).items():
            flags = [] if name == "audit" else server.flags
            table[f"{name} {rows}"] = {"python": seconds(job), "command": command(*arguments, *flags)}
    for rows in (10_000, 1_000_000):
        file = write_tickets("rows.csv", rows)
        job = partial(suggest, load("one.json"), pd.read_csv(file))
        table[f"suggest {rows}"] = {"python": seconds(job), "command": command("suggest", "one.json", file)}
    table["cross-validated compile 60"] = command("compile", write_tickets("rows.csv", 60), *TEXTS, *server.flags)
    return table


def long_runs():
    """Peak megabytes over 100,000 single calls, and over a file of a million rows that repeat 20,000 texts."""
    server, table = Remote(), {}
    data(0, 6)[0].save("saved.json")
    for calls in (1000, 100_000):
        code = COLD + 'import labelwright; c = labelwright.load("saved.json", lm=lm)\n'
        code += f'for n in range({calls}): c(text=f"kind 0: {{n}}")'
        table[f"{calls} calls"] = command(server.url, program=("-c", code))["MB"]
    header, *lines = Path(write_csv("rows.csv", 20_000)).read_text().splitlines(keepends=True)
    Path("rows.csv").write_text(header + "".join(lines) * 50)
    table["predict 1000000"] = command("predict", "saved.json", "rows.csv", *server.flags)["MB"]
    return table


PARTS = [reading, compile_overhead, compile_with_latency, calibrate_resume_report, bulk, local_answers]
PARTS += [command_line, life_cycle, long_runs]

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    results = Results("timing")
    results.put("hardware", hardware())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in PARTS:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                results.put(part.__name__, part())
