"""Several labels a row, on nlupp_banking: the default beside a plain Predict, BootstrapFewShot and embeddings."""

import warnings
from typing import Literal

import dspy
import numpy as np
from common import THREADS, calibration_error, model_results, models, parser

from labelwright import Classifier, Task, evaluate
from labelwright.fitting.links import indicators
from labelwright.lms.embedders import OnnxEmbedder
from labelwright.optimizers import CodebookSearch
from labelwright.studies.peers import is_right
from labelwright.tasks.metrics import Scores
from labelwright.tasks.targets import label_set

INSTRUCTIONS = "Give the intents of the bank customer's message."
TRAIN_ROWS, TEST_ROWS = 100, 300
ALTERNATIVES = {"default": None, "default, no log-probabilities": 0}


def figures(scores):
    return {name: getattr(scores, name) for name in ("micro_f1", "macro_f1", "weighted_f1", "accuracy", "invalid")}


def scored(program, test):
    result = evaluate(program, test, num_threads=THREADS)
    row = figures(result) | {"tokens_a_row": result.cost.input_tokens / len(test)}
    if all(each.get("probabilities") for each in result.predictions):
        chances = np.array([list(each.probabilities.values()) for each in result.predictions])
        is_likely = chances >= 0.1  # nearly all other pairs of a row and a label are plainly negative
        truth = indicators(result.gold, program.labels)
        row["calibration_error"] = calibration_error(chances[is_likely], truth[is_likely])
    by_label = result.per_label
    return row | {"worst_recall": by_label[by_label.rows >= 10].recall.min()}


def ours(method, labels, train, test):
    program = Classifier(labels, INSTRUCTIONS, multi_label=True, probabilities=True)
    with dspy.context(lm=models(alternatives=ALTERNATIVES.get(method))[0]):
        if method in ALTERNATIVES:
            program = CodebookSearch(num_threads=THREADS).compile(program, trainset=train)
            print(program.report.candidates[["origin", "status", "score"]], program.report.evaluation, flush=True)
        return scored(program, test) | {"examples": program.training_texts}


def plain(method, labels, train, test):
    fields = {"text": dspy.InputField(), "labels": (list[Literal[tuple(labels)]], dspy.OutputField())}
    program = dspy.Predict(dspy.Signature(fields, INSTRUCTIONS), temperature=0, max_tokens=100)
    # The JSON adapter holds it to the labels. Under the default one, this model copies out the field's description.
    with dspy.context(lm=models()[0], adapter=dspy.JSONAdapter()):
        if method == "BootstrapFewShot":
            rows = [dspy.Example(text=row.text, labels=row.label).with_inputs("text") for row in train]
            program = dspy.BootstrapFewShot(is_right, max_errors=len(rows)).compile(program, trainset=rows)
        return scored(program, test)


def embeddings(method, labels, train, test):
    """At the best of several settings on the test rows themselves, which flatters it."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    seen, fresh = (OnnxEmbedder()([row.text for row in rows]) for rows in (train, test))
    gold, tried = [label_set(row.label) for row in test], []
    for strength in (1, 10, 100, 1000):
        head = OneVsRestClassifier(LogisticRegression(C=strength, class_weight="balanced", max_iter=1000))
        chosen = head.fit(seen, indicators([label_set(row.label) for row in train], labels)).predict(fresh)
        tried.append(Scores(gold, [label_set(np.compress(row, labels).tolist()) for row in chosen]))
    return figures(max(tried, key=lambda scores: scores.micro_f1))


METHODS = {"seed prompt": ours, **dict.fromkeys(ALTERNATIVES, ours)}
METHODS |= {"plain Predict": plain, "BootstrapFewShot": plain, "embeddings": embeddings}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    arguments.add_argument("--spare", type=int, help="score on this many other training rows, to make design choices")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    task, tests = (
        Task.from_file(options.data / "nlupp_banking" / f"{part}.jsonl", label="labels", multi_label=True)
        for part in ("train", "test")
    )
    train, spare = task.examples[:TRAIN_ROWS], task.examples[TRAIN_ROWS:]
    test = spare[: options.spare] if options.spare else tests.examples[:TEST_ROWS]
    results = model_results("multi_label-spare" if options.spare else "multi_label")
    for method in options.methods:
        results.once(method, lambda method=method: METHODS[method](method, task.labels, train, test))
