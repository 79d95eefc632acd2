"""The demo's tour listings, split three ways: the default beside a prompt that is given examples whatever they cost."""

from functools import partial

import dspy
from common import HERE, THREADS, compiled_row, model_results, models

from labelwright import Classifier, Task
from labelwright.optimizers import Calibrate, CodebookSearch
from labelwright.studies.holdout import trial

METHODS = ("seed prompt", "default", "given examples")


def run(task, method, seed):
    rows = trial(task, per_label=8, test_rows=42, seed=seed)
    program = Classifier(task.labels, "Pick the tour's category.", probabilities=True)
    if method == "default":
        program = CodebookSearch(num_threads=THREADS, seed=seed).compile(program, trainset=rows.kept)
    elif method == "given examples":
        program.demos = Task(task.labels, rows.kept).split(per_label=3, seed=0)[0]
        program = Calibrate(num_threads=THREADS).compile(program, trainset=rows.kept)
    return compiled_row(program, rows.test)


if __name__ == "__main__":
    dspy.configure(lm=models()[0])
    tours, results = Task.from_file(HERE.parent / "tasks" / "tours.csv"), model_results("demo")
    for seed in range(3):
        for method in METHODS:
            results.once(f"{method} {seed}", partial(run, tours, method, seed))
