"""The program that a finished run leaves."""

import dspy

from ...modules.classifier import Classifier
from .production import token_use
from .recall import Recall
from .run import Run


def result_of(run: Run, recall: Recall, remembers_answers: bool) -> dspy.Module:
    setup, best = run.setup, run.best
    compiled = setup.student.build(best.states)
    for place, given in setup.student.classifiers.items():
        if run.best.states[place] == run.seed.states[place]:
            own = compiled.predictors()[place]
            own.calibration, own.cascade = given.calibration, given.cascade
        elif given.cascade:
            run.warn("the prompt has changed, so its student is dropped; calibrate and distill the result again")
        elif given.calibration:
            run.warn("the prompt has changed, so its calibration has lapsed; run Calibrate on the result")
        if setup.given.predictors()[place].cascade and not given.cascade:
            run.warn("the distilled student is dropped, so every row goes to the model; distill again")
    if isinstance(compiled, Classifier):
        compiled.token_use = token_use(run, compiled)
        unweighed = best.parent if best.parent and best.states[0].calibration else best
        asked = {run.seed, unweighed} if remembers_answers and not run.ledger.stop else set()
        compiled.memory = recall.memory(run.board, asked)
    return compiled
