"""The papers' methods, and the chain-of-thought baseline, on the embedded model at depth 3 and breadth 4."""

import json
from functools import partial

from common import THREADS, compiled_row, model_results, models, parser, sample, side_by_side
from stored import CACHE

from labelwright.optimizers import APE, APEOPRO, OPRO, ProTeGi

METHODS = {
    "APE": partial(APE, breadth=4, selector="full"),
    "OPRO": partial(OPRO, breadth=4, selector="full"),
    "APE-OPRO": partial(APEOPRO, breadth=4, selector="full"),
    "ProTeGi": partial(ProTeGi, breadth=4, selector="halving"),
}
PUBLISHED = {"APE": APE, "OPRO": OPRO, "APE-OPRO": APEOPRO, "ProTeGi": ProTeGi}
KEPT = CACHE / "papers"
"""Candidates stay out of the repository, since a prompt may echo the data."""


def compile_(name, method, program, train):
    task_model, prompt_model = models(f"{name} {method}")
    program.set_lm(task_model)
    kind = method.split()[0]
    build = partial(PUBLISHED[kind].as_published, breadth=4) if method.endswith("as published") else METHODS[kind]
    optimizer = build(prompt_model=prompt_model, num_threads=THREADS, depth=3)
    estimate = optimizer.estimate(program, trainset=train)
    compiled = optimizer.compile(program, trainset=train)
    KEPT.mkdir(parents=True, exist_ok=True)
    kept = {"candidates": compiled.report.candidate_rows, "notes": compiled.report.note_rows}
    (KEPT / f"{name} {method}.candidates").write_text(json.dumps(kept))
    return compiled, {"estimate": vars(estimate)}


def run(data, name, method):
    style = next((word for word in method.split() if word in ("number", "letter")), "hyphen")
    each = sample(data, name, chain_of_thought=method == "chain of thought", label_style=style)
    if method.split()[0] not in METHODS:
        each.seed_program.set_lm(models()[0])
        return compiled_row(each.seed_program, each.test)
    compiled, extra = compile_(name, method, each.seed_program, each.train)
    return compiled_row(compiled, each.test) | extra


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", help='the runs to make, such as "bank16 ProTeGi"; by default all')
    options, results = arguments.parse_args(), model_results("papers")
    runs = ["seed", "chain of thought", *METHODS]
    jobs = {f"{name} {run_}": partial(run, options.data, name, run_) for name in ("trec", "bank16") for run_ in runs}
    published = [f"{method} as published" for method in (*PUBLISHED, "APE number", "APE letter")]
    jobs |= {f"trec {method}": partial(run, options.data, "trec", method) for method in published}
    side_by_side(results, {key: jobs[key] for key in options.only or jobs})
