"""DSPy's GEPA and MIPROv2 and four plain baselines, on the embedded model. Resumable."""

import logging
import threading
from dataclasses import replace
from functools import partial

import dspy
import pandas as pd
import torch
from common import THREADS, compiled_row, decode, encode, model_results, models, parser, sample, side_by_side
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import AutoModel, AutoTokenizer

from labelwright import Ledger
from labelwright.fitting.intervals import paired_gain
from labelwright.studies.cells import compile_peer
from labelwright.studies.peers import PEERS
from labelwright.tasks.metrics import Scores

SEEDS = {"trec": 3, "bank16": 3, "sst5": 1, "companies": 1}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_encoding = threading.Lock()


def embed(texts):
    with _encoding, torch.inference_mode():  # transformers cannot load on two threads at once
        batch = AutoTokenizer.from_pretrained(ENCODER)(list(texts), padding=True, truncation=True, return_tensors="pt")
        states = AutoModel.from_pretrained(ENCODER)(**batch).last_hidden_state
    return torch.nn.functional.normalize((states * batch["attention_mask"][..., None]).sum(1)).numpy()


def no_llm(features, each):
    model = make_pipeline(features, LogisticRegression(C=10, max_iter=1000))
    model.fit([row.text for row in each.train], [row.label for row in each.train])
    answers = model.predict([row.text for row in each.test]).tolist()
    score = Scores([row.label for row in each.test], answers).weighted_f1
    return {"weighted_f1": score, "invalid": 0, "answers": encode(answers, each.seed_program.labels)}


def run(method, each, seed, stream):
    if method in ("TF-IDF", "embeddings"):
        return no_llm(TfidfVectorizer(sublinear_tf=True) if method == "TF-IDF" else FunctionTransformer(embed), each)
    task_model, prompt_model = models(f"{stream} {method}")
    program, ledger = each.seed_program.deepcopy(), Ledger()
    # Every row asks for the same log-probabilities, so that stored replies serve several rows.
    program.codebook = replace(program.codebook, probabilities=True)
    common = {"prompt_model": prompt_model, "num_threads": THREADS}
    with dspy.context(lm=task_model):
        if method == "all rows as examples":
            program.demos = each.train
        if method.lower() in PEERS:
            teleprompter = PEERS[method.lower()](**common)
            teleprompter.seed = seed
            program = compile_peer(teleprompter, program, each.train, ledger)
        minutes = task_model.engine.minutes
        row = compiled_row(program, each.test)
    cost = {"list_tokens": ledger.cost.list_tokens, "list_usd": ledger.cost.list_usd}
    return row | {name: row.get(name, 0) + amount for name, amount in cost.items()} | {"minutes": minutes}


def table(results, samples):
    lines = []
    for (name, seed), each in samples.items():
        gold, labels, start = [row.label for row in each.test], each.seed_program.labels, f"{name} {seed} "
        before = decode(results[f"{start}seed prompt"]["answers"], labels)
        for key, row in results.items():
            if key.startswith(start):
                gain = paired_gain(gold, before, decode(row["answers"], labels))
                lines.append({"set": name, "method": key.removeprefix(start), **row, **gain._asdict()})
    columns = ["weighted_f1", "gain", "low", "high", "invalid", "list_tokens", "list_usd", "tokens_a_row", "minutes"]
    return pd.DataFrame(lines).reindex(columns=["set", "method", *columns]).groupby(["set", "method"]).mean()


BASELINES = ["seed prompt", "all rows as examples", "TF-IDF", "embeddings", "GEPA", "MIPROv2"]

if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    logging.getLogger("dspy").setLevel(logging.WARNING)
    results = model_results("peers")
    samples = {(name, seed): sample(options.data, name, seed) for name in SEEDS for seed in range(SEEDS[name])}
    jobs = {
        f"{name} {seed} {method}": partial(run, method, each, seed, f"{name} {seed}")
        for (name, seed), each in samples.items()
        for method in BASELINES
    }
    side_by_side(results, jobs)
    by_set = table(results, samples)
    print(by_set.round(4).to_string(), by_set.groupby("method").mean().round(4).to_string(), sep="\n\n")
