"""AMPO beside its four ablations, and how many prompts it explores beside APE and ProTeGi."""

from study import run

from labelwright.optimizers import AMPO, APE, ProTeGi


def ampo_ablations(study):
    ampo, ape, protegi = study.published(AMPO, APE, ProTeGi)
    switches = ("summarize", "deepen", "branch", "rank_patterns")
    ablations = {f"AMPO, {switch}=False": AMPO(**ampo.get_params() | {switch: False}) for switch in switches}
    table = study.compare({"AMPO": ampo, **ablations, "APE": ape, "ProTeGi": protegi})
    return table[["method", "weighted_f1", "verdict", "prompts_scored", "compile_tokens"]]


run(ampo_ablations)
