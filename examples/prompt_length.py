"""The mean length of OPRO's and APE-OPRO's prompts, in characters, round by round."""

import pandas as pd
from study import run

from labelwright.optimizers import APEOPRO, OPRO


def prompt_length(study):
    train, _ = study.task.split(study.options["per_label"])
    lengths = {}
    for method in study.published(OPRO, APEOPRO):
        method.budget = (study.options["budget"] or method.budget).share(2)
        candidates = method.compile(study.program, trainset=train).report.candidates
        lengths[type(method).__name__] = candidates.groupby("round").length.mean()
    return pd.DataFrame(lengths)


run(prompt_length)
