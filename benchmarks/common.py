"""What the benchmarks share: the data sets, the embedded model with its replies on disk, and result files."""

import argparse
import json
import os
import platform
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import dspy
import numpy as np
from stored import StoredEngine

from labelwright import Classifier, Task, evaluate, local_lm, with_price
from labelwright.tasks.atomic import replacing
from labelwright.tasks.task import DataWarning

HERE = Path(__file__).resolve().parent
THREADS = 32
SETS = {
    "trec": ("Classify the question by the type of answer it expects.", 8),
    "bank16": ("Classify the bank customer's message by intent.", 4),
    "sst5": ("Classify the sentiment of the movie review.", 10),
    "companies": ("Classify the company by its industry group.", 4),
    "banking77": ("Classify the bank customer's message by intent.", 4),
    "massive_de": ("Classify the request to a voice assistant by intent.", 4),
}
"""Each set's seed instructions, and its training rows a label."""


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, required=True, help="a folder of NAME/train.jsonl and NAME/test.jsonl")
    return arguments


@dataclass
class Sample:
    seed_program: Classifier
    train: list
    spare: list
    """Rows of the training file that are not trained on. Design choices are made on these."""
    test: list
    shares: dict


def sample(data, name, seed=0, test_rows=200, **options):
    instructions, per_label = SETS[name]
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        task, test = (Task.from_file(data / name / f"{part}.jsonl") for part in ("train", "test"))
    train, spare = task.split(per_label=per_label, seed=seed)
    program = Classifier(task.labels, instructions, **options)
    return Sample(program, train, spare, test.examples[:test_rows], task.label_shares)


def models(stream="", alternatives=None):
    """The embedded model as task model and as prompt model, at gpt-4o-mini's and gpt-4.1's list prices.

    With `alternatives`, a reply lists only that many for each token; with 0 it has no log-probabilities.
    """
    local = local_lm()
    engine = StoredEngine(local, stream, alternatives)
    return (
        with_price(dspy.LM(local.model, engine=engine, cache=False), input=0.15, output=0.60),
        with_price(
            dspy.LM(local.model, engine=engine, cache=False, temperature=1.0, max_tokens=450), input=2, output=8
        ),
    )


class Results(dict):
    """A JSON file in `results/`. `once` skips what it already holds, so a benchmark can be stopped and rerun."""

    def __init__(self, name):
        self._path = HERE / "results" / f"{name}.json"
        super().__init__(json.loads(self._path.read_text()) if self._path.exists() else {})

    def put(self, key, value):
        self[key] = value
        self._path.parent.mkdir(exist_ok=True)
        lines = [f"{json.dumps(name)}: {json.dumps(each, ensure_ascii=False)}" for name, each in sorted(self.items())]
        with replacing(self._path) as draft:
            draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(time.strftime("%X"), key, json.dumps(value)[:600], flush=True)

    def once(self, key, measure):
        if key not in self:
            self.put(key, measure())
        return self[key]


def model_results(name):
    """Each precision answers a little differently, so one other than int8 has a file of its own."""
    precision = local_lm().model.rpartition("@")[2]
    return Results(name if precision == "int8" else f"{name}-{precision}")


def hardware():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, DSPy {dspy.__version__}"


def compiled_row(program, rows):
    """A program's held-out answers, as indices into the sorted labels, and what compiling it took."""
    result = evaluate(program, rows, num_threads=THREADS)
    row = {
        "weighted_f1": result.weighted_f1,
        "invalid": result.invalid,
        "tokens_a_row": result.cost.input_tokens / len(rows),
        "answers": encode(result.predicted, program.labels),
    }
    if all(each.confidence is not None for each in result.predictions):
        rightness = [gold == answer for gold, answer in zip(result.gold, result.predicted, strict=True)]
        row["calibration_error"] = calibration_error([each.confidence for each in result.predictions], rightness)
    if report := program.report:
        scored = report.candidates.dropna(subset="score")
        row |= {"list_tokens": report.cost.list_tokens, "list_usd": report.cost.list_usd, "calls": report.cost.calls}
        row |= {"seed_score": report.seed_score, "best_score": report.best_score, "scored": len(scored)}
        row |= {"stop_reason": report.stop_reason}
    return row


def calibration_error(confidence, is_right):
    """The expected gap between confidence and accuracy, over ten bins of equal width."""
    bins = np.minimum(np.array(confidence) * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, np.subtract(confidence, is_right))).sum() / len(bins))


def encode(answers, labels):
    """One character an answer. Results hold no text of the data sets."""
    return "".join("-" if answer is None else chr(ord("a") + labels.index(answer)) for answer in answers)


def decode(answers, labels):
    return [None if code == "-" else labels[ord(code) - ord("a")] for code in answers]


def side_by_side(results, jobs):
    """Run the unfinished jobs at once, so that the model batches their slow, generating calls."""
    waiting = {key: job for key, job in jobs.items() if key not in results}
    with ThreadPoolExecutor(max(1, len(waiting))) as pool:
        futures = {pool.submit(job): key for key, job in waiting.items()}
        for future in as_completed(futures):
            if future.exception():
                traceback.print_exception(future.exception())
            else:
                results.put(futures[future], future.result())
    for future in futures:
        future.result()
