"""What more depth buys APE-OPRO, and what it costs."""

from study import run

from labelwright.optimizers import APEOPRO


def depth(study):
    table = study.compare(study.published(APEOPRO), grid={"depth": [2, 5, 10, 15]}, chain_of_thought=False)
    return table[["method", "depth", "weighted_f1", "verdict", "compile_tokens", "compile_usd"]]


run(depth)
