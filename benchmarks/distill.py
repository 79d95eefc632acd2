"""Distill on the embedded model, beside BARGAIN and TRACER. Resumable.

The teacher is the seed prompt after Calibrate. Each peer runs in an environment of its own: give its interpreter.
"""

import json
import random
import subprocess
import tempfile
import warnings
from pathlib import Path

import dspy
import numpy as np
from common import HERE, THREADS, model_results, models, parser, sample

from labelwright import evaluate
from labelwright.lms.embedders import OnnxEmbedder
from labelwright.optimizers import Calibrate, Distill

TEST_ROWS = {"trec": 300, "bank16": 300, "banking77": 1000, "sst5": 300}
UNLABELLED_ROWS = 2000
STRONG = "sentence-transformers/all-mpnet-base-v2"


def unlabelled(each):
    return random.Random(0).sample(each.spare, UNLABELLED_ROWS)


def like_the_unlabelled(each):
    """Other rows of the training file. The certificate is about such rows, and a test file may differ from them."""
    seen = {row.text for row in unlabelled(each)}
    others = [row for row in each.spare if row.text not in seen]
    return random.Random(0).sample(others, len(each.test))


def agreement_on(rows, teacher, cheap):
    answers = (evaluate(program, rows, num_threads=THREADS).predicted for program in (teacher, cheap))
    return float(np.mean(np.equal(*answers)))


def taught_by(each, **options):
    return Calibrate(num_threads=THREADS, **options).compile(each.seed_program, trainset=each.train)


def distilled(each, **options):
    teacher, rows = taught_by(each, **options), [row.text for row in unlabelled(each)]
    cheap = Distill(num_threads=THREADS, **options).compile(teacher, trainset=each.train, unlabelled=rows)
    found, cost = cheap.report.distillation, cheap.report.cost
    row = {"refusal": found.refusal, "calls": cost.calls, "list_usd": cost.list_usd}
    if found.refusal:
        return row
    alone, result = (evaluate(program, each.test, num_threads=THREADS) for program in (teacher, cheap))
    recall = (result.per_label.recall - alone.per_label.recall)[result.per_label.rows >= 10]
    return row | {
        "weighted_f1": result.weighted_f1,
        "first 300": evaluate(cheap, each.test[:300], num_threads=THREADS).weighted_f1,
        "teachers_f1": alone.weighted_f1,
        "agreement": float(np.mean(np.equal(result.predicted, alone.predicted))),
        "agreement_on_like_rows": agreement_on(like_the_unlabelled(each), teacher, cheap),
        "sent": float(np.mean([each.answered_by == "model" for each in result.predictions])),
        "tokens_a_row": result.cost.input_tokens / len(each.test),
        "worst_change_in_recall": float(recall.min()),
        "pays_off_after_rows": found.pays_off_after_rows,
    }


def peer(name, python, each, calls):
    """It gets the labelled rows, as many of the teacher's answers as Distill paid for, and the same embeddings."""
    teacher, rows, embed = taught_by(each), unlabelled(each)[:calls], OnnxEmbedder()
    answers, fresh = (evaluate(teacher, part, num_threads=THREADS).predicted for part in (rows, each.test))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "rows.npz"),
            vectors=embed([row.text for row in [*each.train, *rows]]),
            labels=[*(row.label for row in each.train), *answers],
            fresh_vectors=embed([row.text for row in each.test]),
            fresh_labels=fresh,
        )
        done = subprocess.run([python, HERE / "cascade_peers.py", name, path], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(TEST_ROWS))
    arguments.add_argument("--bargain", help="a Python that has bargain and scikit-learn")
    arguments.add_argument("--tracer", help="a Python that has tracer-llm")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    results = model_results("distill")
    dspy.configure(lm=models()[0])
    for name in options.sets:
        each = sample(options.data, name, test_rows=TEST_ROWS[name], probabilities=True)
        ours = results.once(f"{name} Distill", lambda each=each: distilled(each))
        if name == "banking77":
            results.once(f"{name} Distill, stronger embedder", lambda each=each: distilled(each, embedder=STRONG))
        for other in ("bargain", "tracer"):
            if (python := getattr(options, other)) and not ours["refusal"]:
                results.once(f"{name} {other}", lambda o=other, p=python, e=each, n=ours["calls"]: peer(o, p, e, n))
