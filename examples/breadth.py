"""What more breadth buys APE-OPRO, and what it costs."""

from study import run

from labelwright.optimizers import APEOPRO


def breadth(study):
    table = study.compare(study.published(APEOPRO), grid={"breadth": [2, 5, 10, 15]}, chain_of_thought=False)
    return table[["method", "breadth", "weighted_f1", "verdict", "compile_tokens", "compile_usd"]]


run(breadth)
