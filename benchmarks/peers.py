"""CodebookSearch beside DSPy's GEPA and MIPROv2 and four plain baselines, on the embedded model. Resumable."""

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

from labelwright import Budget, Ledger
from labelwright.fitting.intervals import paired_gain
from labelwright.optimizers import Calibrate, CodebookSearch
from labelwright.optimizers.codebook_search import STEPS
from labelwright.studies.cells import compile_peer
from labelwright.studies.peers import PEERS
from labelwright.tasks.labels import MAX_TEXT_CHARS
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


class WithoutMix(CodebookSearch):
    mix_penalties = ()


class WithoutClipping(CodebookSearch):
    shortest_clip = MAX_TEXT_CHARS


VARIANTS = {"CodebookSearch, no mix": WithoutMix, "CodebookSearch, no clipping": WithoutClipping}


def steps_of(method):
    """None for the default steps; an ablation names those that it leaves out or adds."""
    added = [step for step in STEPS if step in method.partition("with ")[2]]
    base = [step for step in ("examples", "calibration") if f"no {step}" not in method]
    return base + added if added or len(base) < 2 else None


def run(method, each, seed, stream, gepa_usd):
    if method in ("TF-IDF", "embeddings"):
        return no_llm(TfidfVectorizer(sublinear_tf=True) if method == "TF-IDF" else FunctionTransformer(embed), each)
    family = method.split(",")[0]
    task_model, prompt_model = models(f"{stream} {family}")
    program, ledger = each.seed_program.deepcopy(), Ledger()
    # Every row asks for the same log-probabilities, so that stored replies serve several rows.
    program.codebook = replace(program.codebook, probabilities=True)
    common = {"prompt_model": prompt_model, "num_threads": THREADS}
    with dspy.context(lm=task_model):
        if method == "all rows as examples":
            program.demos = each.train
        if family.lower() in PEERS:
            teleprompter = PEERS[family.lower()](**common)
            teleprompter.seed = seed
            program = compile_peer(teleprompter, program, each.train, ledger)
        if method == "GEPA, Calibrate":
            program = Calibrate(**common).compile(program, trainset=each.train)
        if family == "CodebookSearch":
            program = VARIANTS.get(method, CodebookSearch)(
                steps=steps_of(method),
                label_shares=each.shares if "label shares" in method else None,
                budget=gepa_usd and Budget(usd=gepa_usd / 4 if "quarter" in method else gepa_usd),
                seed=seed,
                **common,
            ).compile(program, trainset=each.train)
        minutes = task_model.engine.minutes
        row = compiled_row(program, each.test)
    cost = {"list_tokens": ledger.cost.list_tokens, "list_usd": ledger.cost.list_usd}
    return row | {name: row.get(name, 0) + amount for name, amount in cost.items()} | {"minutes": minutes}


def job(results, method, each, name, seed):
    """CodebookSearch may use no more dollars than GEPA did on the same rows. Ablations have no cap."""
    return run(method, each, seed, f"{name} {seed}", results.get(f"{name} {seed} GEPA", {}).get("list_usd"))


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
AFTER_GEPA = ["GEPA, Calibrate", "CodebookSearch"]
AFTER_GEPA += [f"CodebookSearch, {variant}" for variant in ("no calibration", "label shares", "quarter budget")]

ABLATIONS = [f"CodebookSearch, no {part}" for part in ("examples", "calibration", "mix", "clipping")]
ABLATIONS += ["CodebookSearch, no examples, with definitions"]
ABLATIONS += [f"CodebookSearch, with definitions{more}" for more in ("", " and framing", " and rules")]

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(SEEDS))
    arguments.add_argument("--seeds", type=int, default=3, help="at most this many for a set")
    arguments.add_argument("--methods", nargs="*", help="by default, all")
    arguments.add_argument("--spare", type=int, help="run the ablations, on this many spare training rows")
    options = arguments.parse_args()
    if options.methods is None:
        options.methods = ["CodebookSearch", *ABLATIONS] if options.spare else BASELINES + AFTER_GEPA
    logging.getLogger("dspy").setLevel(logging.WARNING)
    results, methods = model_results("ablations" if options.spare else "peers"), ["seed prompt", *options.methods]
    samples = {
        (name, seed): sample(options.data, name, seed, spare_rows=options.spare)
        for name in options.sets
        for seed in range(min(SEEDS[name], options.seeds))
    }
    for stage in (set(methods) & set(BASELINES), set(methods) - set(BASELINES)):
        jobs = {
            f"{name} {seed} {method}": partial(job, results, method, each, name, seed)
            for (name, seed), each in samples.items()
            for method in sorted(stage)
        }
        side_by_side(results, jobs)
    by_set = table(results, samples)
    print(by_set.round(4).to_string(), by_set.groupby("method").mean().round(4).to_string(), sep="\n\n")
