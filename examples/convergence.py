"""The best prompt's score on the training rows and on the test rows, round by round."""

from study import run

from labelwright.optimizers import APE, APEOPRO, OPRO, ProTeGi


def convergence(study):
    # A run repeats the rounds of a shallower one with the same seed, and DSPy's cache answers those for nothing.
    rounds = list(range(1, study.common.get("depth", 10) + 1))
    table = study.compare(study.published(APE, OPRO, APEOPRO, ProTeGi), grid={"depth": rounds}, chain_of_thought=False)
    return table.dropna(subset="depth").pivot(index="depth", columns="method", values=["training_score", "weighted_f1"])


run(convergence)
