"""How much held-out F1 varies over five runs."""

from study import run

from labelwright.optimizers import APE, APEOPRO, OPRO, ProTeGi


def variance(study):
    table = study.compare(study.published(APE, OPRO, APEOPRO, ProTeGi), seeds=range(5))
    return table.groupby("method", sort=False).weighted_f1.agg(["mean", "std", "min", "max"])


run(variance)
