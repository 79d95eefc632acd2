"""Bringing a classifier into line with a changed taxonomy."""

from dataclasses import replace

from ..errors import DataError
from ..tasks.labels import fold, short_list
from ..tasks.taxonomy import Taxonomy
from .classifier import Classifier


def following(classifier: Classifier, taxonomy: Taxonomy) -> Classifier:
    """A copy with the taxonomy's labels, descriptions and parents.

    A label that has gone is taken for renamed only if one new label has its very description.
    """
    book, listed = classifier.codebook, {fold(label): label for label in taxonomy}
    new = [label for label in taxonomy if fold(label) not in set(map(fold, book.labels))]
    rename, unclear = {}, []
    for label, meaning in zip(book.labels, book.definitions, strict=True):
        heirs = [each for each in new if meaning and fold(taxonomy[each]) == fold(meaning)]
        if fold(label) in listed:
            rename[label] = listed[fold(label)]
        elif len(heirs) == 1 and heirs[0] not in rename.values():
            rename[label] = heirs[0]
        elif label != book.catch_all:
            unclear.append(label)
    if unclear:
        raise DataError(
            f"the labels no longer include {short_list(map(repr, unclear))}. Say what became of each, as "
            f"--rename {unclear[0]}=NEW, where NEW is a label that stays"
            + (f" or one of the new ones: {short_list(map(repr, new))}" if new else "")
        )
    result = classifier.relabel(add=[label for label in new if label not in rename.values()], rename=rename)
    book, fit = result.codebook, result.calibration
    definitions = tuple(taxonomy.get(label) or own for label, own in zip(book.labels, book.definitions, strict=True))
    parents = tuple(taxonomy.parents.get(label, label) for label in book.labels) if taxonomy.parents else ()
    result.codebook = replace(book, definitions=definitions, parents=parents)
    if definitions != book.definitions:
        result.cascade = None
        result.calibration = fit and replace(fit, prompt=result.current_prompt().fingerprint, review_below=None)
    return result
