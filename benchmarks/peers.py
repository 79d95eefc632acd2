"""CodebookSearch beside DSPy's GEPA and MIPROv2 and four plain baselines, on the embedded model. Resumable."""

import time
from dataclasses import replace

import dspy
import pandas as pd
import torch
from common import THREADS, Results, compiled_row, decode, encode, models, parser, sample
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import AutoModel, AutoTokenizer

from labelwright import Ledger
from labelwright.optimizers import Calibrate, CodebookSearch
from labelwright.optimizers.codebook_search import STEPS
from labelwright.studies.cells import compile_peer
from labelwright.studies.intervals import paired_gain
from labelwright.studies.peers import PEERS
from labelwright.tasks.metrics import Scores

SEEDS = {"trec": 3, "bank16": 3, "sst5": 1, "companies": 1}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def embed(texts):
    batch = AutoTokenizer.from_pretrained(ENCODER)(list(texts), padding=True, truncation=True, return_tensors="pt")
    with torch.inference_mode():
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
    task_model, prompt_model = models(f"{stream} {method.split(',')[0]}")
    program, ledger, started = each.seed_program.deepcopy(), Ledger(), time.monotonic()
    # Every row asks for the same log-probabilities, so that stored replies serve several rows.
    program.codebook = replace(program.codebook, probabilities=True)
    common = {"prompt_model": prompt_model, "num_threads": THREADS}
    with dspy.context(lm=task_model):
        if method == "all rows as examples":
            program.demos = each.train
        if (peer := method.split(",")[0].lower()) in PEERS:
            teleprompter = PEERS[peer](**common)
            teleprompter.seed = seed
            program = compile_peer(teleprompter, program, each.train, ledger)
        if method == "GEPA, Calibrate":
            program = Calibrate(**common).compile(program, trainset=each.train)
        if method.startswith("CodebookSearch"):
            shares = each.shares if "label shares" in method else None
            steps = [step for step in STEPS if f"no {step}" not in method]
            program = CodebookSearch(steps=steps, label_shares=shares, seed=seed, **common).compile(
                program, trainset=each.train
            )
        minutes = None if task_model.engine.replayed else (time.monotonic() - started) / 60
        row = compiled_row(program, each.test)
    cost = {"list_tokens": ledger.cost.list_tokens, "list_usd": ledger.cost.list_usd}
    return row | {name: row.get(name, 0) + amount for name, amount in cost.items()} | {"minutes": minutes}


METHODS = [
    *(
        "seed prompt",
        "all rows as examples",
        "TF-IDF",
        "embeddings",
        "CodebookSearch",
        "CodebookSearch, no calibration",
    ),
    *("CodebookSearch, label shares", "GEPA", "GEPA, Calibrate", "MIPROv2"),
]

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(SEEDS))
    arguments.add_argument("--seeds", type=int, default=3, help="at most this many for a set")
    arguments.add_argument(
        "--methods", nargs="+", default=METHODS, help='also ablations, such as "CodebookSearch, no rules"'
    )
    arguments.add_argument("--spare", type=int, help="score on this many spare training rows, to make design choices")
    options = arguments.parse_args()
    results, lines = Results("ablations" if options.spare else "peers"), []
    for name in options.sets:
        for seed in range(min(SEEDS[name], options.seeds)):
            each = sample(options.data, name, seed)
            each.test = each.spare[-options.spare :] if options.spare else each.test
            gold, labels = [row.label for row in each.test], each.seed_program.labels
            for method in dict.fromkeys(["seed prompt", *options.methods]):
                if (key := f"{name} {seed} {method}") not in results:
                    results.put(key, run(method, each, seed, f"{name} {seed}"))
                before, after = (decode(results[k]["answers"], labels) for k in (f"{name} {seed} seed prompt", key))
                lines.append(
                    {"set": name, "method": method, **results[key], **paired_gain(gold, before, after)._asdict()}
                )
    columns = ["weighted_f1", "gain", "low", "high", "invalid", "list_tokens", "list_usd", "tokens_a_row", "minutes"]
    table = (
        pd.DataFrame(lines).reindex(columns=["set", "method", *columns]).groupby(["set", "method"], sort=False).mean()
    )
    print(table.round(4).to_string(), table.groupby("method", sort=False).mean().round(4).to_string(), sep="\n\n")
