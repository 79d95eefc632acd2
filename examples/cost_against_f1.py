"""Every method as published, beside the chain-of-thought baseline: held-out F1 against compile cost."""

from study import run

from labelwright.optimizers import AMPO, APE, APEOPRO, OPRO, ProTeGi


def cost_against_f1(study):
    table = study.compare(study.published(APE, OPRO, APEOPRO, ProTeGi, AMPO))
    return table[["method", "weighted_f1", "verdict", "compile_tokens", "compile_usd", "usd_per_1000_rows"]]


run(cost_against_f1)
