"""Whether listing the labels with hyphens, numbers or letters changes a method's held-out F1."""

from study import run

from labelwright.optimizers import APE, APEOPRO, OPRO, ProTeGi


def label_style(study):
    grid = {"label_style": ["hyphen", "number", "letter"]}
    table = study.compare(study.published(APE, OPRO, APEOPRO, ProTeGi), grid=grid, chain_of_thought=False)
    return table.dropna(subset="label_style").pivot(index="method", columns="label_style", values="weighted_f1")


run(label_style)
