"""The default, CodebookSearch, beside what a user would pick instead, on six sets and the embedded model. Resumable.

The row "0.2.1" is `--methods 0.2.1`, run with that release installed in place of this checkout.
"""

import logging
import tempfile
import warnings
from functools import partial

import dspy
import pandas as pd
from common import SETS, THREADS, compiled_row, decode, encode, model_results, models, parser, sample, side_by_side

import labelwright
from labelwright import Ledger
from labelwright.optimizers import CodebookSearch
from labelwright.studies.cells import compile_peer
from labelwright.studies.peers import PEERS
from labelwright.tasks.metrics import Scores

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEST_ROWS, SLOW_PEERS_ROWS = 300, 100
ALTERNATIVES = {"default, five alternatives": 5, "default, no log-probabilities": 0}
OPTIONS = {
    "bare prompt": {"steps": ["calibration"]},
    "bare prompt, no embedder": {"steps": ["calibration"], "embedder": None},
    "bare prompt, no log-probabilities": {"steps": ["calibration"]},
}
OURS = ["seed prompt", "default", *ALTERNATIVES, *OPTIONS]


def ours(method, each, name):
    alternatives = 0 if "no log-probabilities" in method else ALTERNATIVES.get(method)
    task_model, prompt_model = models(f"{name} 0 CodebookSearch", alternatives)
    program = each.seed_program
    with dspy.context(lm=task_model):
        if method != "seed prompt":
            teleprompter = CodebookSearch(prompt_model=prompt_model, num_threads=THREADS, **OPTIONS.get(method, {}))
            program = teleprompter.compile(program, trainset=each.train)
        shown = "nearest" if getattr(program, "nearest", None) else "fixed" if program.demos else "none"
        return compiled_row(program, each.test) | {"examples": shown}


def release(method, each, name):
    assert not hasattr(labelwright.Classifier, "stages"), "install labelwright 0.2.1 to measure it"
    return ours("default", each, name)


def without_a_model(each, answers):
    score = Scores([row.label for row in each.test], answers).weighted_f1
    return {"weighted_f1": score, "answers": encode(answers, each.seed_program.labels)}


def texts(rows):
    return [row.text for row in rows]


def embeddings(method, each, name):
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    encoder = SentenceTransformer(ENCODER)
    head = LogisticRegression(C=10, max_iter=1000).fit(encoder.encode(texts(each.train)), [r.label for r in each.train])
    return without_a_model(each, head.predict(encoder.encode(texts(each.test))).tolist())


def setfit(method, each, name):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    rows = Dataset.from_dict({"text": texts(each.train), "label": [row.label for row in each.train]})
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(output_dir=folder, num_iterations=20, save_strategy="no", report_to="none")
        Trainer(model=model, args=settings, train_dataset=rows).train()
    return without_a_model(each, [str(label) for label in model.predict(texts(each.test))])


def gepa(method, each, name):
    (task_model, prompt_model), ledger = models(f"{name} 0 GEPA"), Ledger()
    with dspy.context(lm=task_model):
        teleprompter = PEERS["gepa"](prompt_model, THREADS)
        program = compile_peer(teleprompter, each.seed_program, each.train, ledger)
        cost = {"list_tokens": ledger.cost.list_tokens, "list_usd": ledger.cost.list_usd}
        return compiled_row(program, each.test) | cost


def knn_few_shot(method, each, name):
    """Its own defaults, but with as many examples as ours are shown."""
    from labelwright.lms.embedders import OnnxEmbedder

    with dspy.context(lm=models()[0]):
        peer = dspy.KNNFewShot(k=8, trainset=each.train, vectorizer=dspy.Embedder(OnnxEmbedder(), caching=False))
        return compiled_row(peer.compile(each.seed_program), each.test[:SLOW_PEERS_ROWS])


OTHERS = {"0.2.1": release, "embeddings": embeddings, "SetFit": setfit, "GEPA": gepa, "KNNFewShot": knn_few_shot}


def table(results, samples):
    """Each row's F1, and the paired interval of the default's lead over it."""
    from labelwright.fitting.intervals import paired_gain

    lines = []
    for key, row in results.items():
        name, method = key.split(" ", 1)
        if name in samples and f"{name} default" in results:
            labels = samples[name].seed_program.labels
            theirs, default = (decode(each["answers"], labels) for each in (row, results[f"{name} default"]))
            gold = [each.label for each in samples[name].test[: len(theirs)]]
            lead = paired_gain(gold, theirs, default[: len(theirs)])
            lines.append({"set": name, "method": method, **row, **lead._asdict()})
    columns = ["weighted_f1", "gain", "low", "high", "tokens_a_row", "calibration_error", "list_usd"]
    return pd.DataFrame(lines).set_index(["method", "set"]).reindex(columns=[*columns, "examples"]).sort_index()


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(SETS))
    arguments.add_argument("--methods", nargs="*", default=[*OURS, "embeddings", "SetFit"], choices=[*OURS, *OTHERS])
    options = arguments.parse_args()
    logging.getLogger("dspy").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")
    results = model_results("default")
    # Every row asks for the same log-probabilities, so that stored replies serve several rows.
    samples = {name: sample(options.data, name, test_rows=TEST_ROWS, probabilities=True) for name in options.sets}
    for method in options.methods:
        jobs = {f"{name} {method}": partial(OTHERS.get(method, ours), method, samples[name], name) for name in samples}
        if method == "GEPA":
            side_by_side(results, jobs)
        for key, job in jobs.items():
            results.once(key, job)
    if "0.2.1" not in options.methods:
        by_set = table(results, samples)
        means = by_set.groupby("method").mean(numeric_only=True)
        print(by_set.round(3).to_string(), means.round(3).to_string(), sep="\n\n")
