"""A random selection of any number of unlabelled rows, in bounded memory."""

import random
from collections.abc import Iterable, Sequence
from contextlib import suppress

import dspy

from ...errors import DataError, InputError, RowError
from ...modules.bulk import RowLike, inputs_of
from ...modules.classifier import Classifier
from ...modules.router import Router
from ...tasks.labels import fold
from ...tasks.sampling import Reservoir
from .teacher import Unlabelled

_ROWS_KEPT = 12_000


def rows_kept(max_asked: int) -> int:
    return max(_ROWS_KEPT, 2 * max_asked)


def random_selection(
    program: Classifier | Router,
    rows: Iterable[RowLike],
    labelled: Sequence[dspy.Example],
    held_out: Sequence[dspy.Example],
    max_asked: int,
    rng: random.Random,
) -> dict[Classifier, list[Unlabelled]]:
    """By classifier, in random order. Rows that cannot be read are left out."""
    kept = {each: Reservoir[Unlabelled](rows_kept(max_asked), rng) for each in program.groups().values()}
    labelled_texts, held_out_texts = _texts(program, labelled), _texts(program, held_out)
    for number, given in enumerate(inputs_of(program, rows), 1):
        try:
            classifier = program.route(given.get("group"))
            classifier.codebook.inputs.check(given)
            read = classifier.codebook.inputs.read(given)
        except InputError as error:
            raise DataError(f"unlabelled row {number}: {error}") from None
        except RowError:
            continue
        text = fold(read.text)
        kept[classifier].offer(Unlabelled(given, read, text in labelled_texts, text in held_out_texts))
    return {classifier: own.shuffled() for classifier, own in kept.items()}


def _texts(program: Classifier | Router, rows: Sequence[dspy.Example]) -> set[str]:
    texts = set()
    for row in rows:
        with suppress(RowError):
            texts.add(fold(program.route(row.get("group")).codebook.inputs.read(row).text))
    return texts
