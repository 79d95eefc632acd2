"""AMPO on trec at its paper's split of 100 training, 50 validation and 400 test rows, three times."""

from functools import partial

import numpy as np
from common import THREADS, compiled_row, model_results, models, parser, side_by_side

from labelwright import Classifier
from labelwright.optimizers import AMPO
from labelwright.tasks.public import load_public

RUNS = range(3)
METHODS = {"AMPO": AMPO, "AMPO as published": AMPO.as_published, "seed": None}


def run(data, method, seed, on_spare_rows):
    split = load_public("trec", data / "trec", seed=seed)
    task_model, prompt_model = models(f"trec {method} {seed}")
    program = Classifier(split.labels, split.instructions)
    program.set_lm(task_model)
    if build := METHODS[method]:
        optimizer = build(prompt_model=prompt_model, num_threads=THREADS, seed=seed)
        program = optimizer.compile(program, trainset=split.train, valset=split.val)
        print(program.report.candidates[["score", "status", "instructions"]].to_csv(), flush=True)
    if on_spare_rows:
        other = load_public("trec", data / "trec", seed=len(RUNS))
        return compiled_row(program, other.train + other.val)
    return compiled_row(program, split.test)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    arguments.add_argument("--spare", action="store_true", help="score on other training rows, to make design choices")
    options = arguments.parse_args()
    results = model_results("ampo-spare" if options.spare else "ampo")
    jobs = {
        f"{method} {seed}": partial(run, options.data, method, seed, options.spare)
        for method in options.methods
        for seed in RUNS
    }
    side_by_side(results, jobs)
    for method in options.methods:
        print(method, np.mean([results[f"{method} {seed}"]["weighted_f1"] for seed in RUNS]))
