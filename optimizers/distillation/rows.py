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
from .teacher import Unlabelled

_ROWS_KEPT = 12_000


def random_selection(
    program: Classifier | Router,
    rows: Iterable[RowLike],
    labelled: Sequence[dspy.Example],
    max_asked: int,
    rng: random.Random,
) -> dict[Classifier, list[Unlabelled]]:
    """By classifier, in random order. Left out are rows that cannot be read, and those with a labelled row's text."""
    kept: dict[Classifier, list[Unlabelled]] = {each: [] for each in program.groups().values()}
    seen, most, taken = dict.fromkeys(kept, 0), max(_ROWS_KEPT, 2 * max_asked), set()
    for row in labelled:
        with suppress(RowError):
            taken.add(fold(program.route(row.get("group")).codebook.inputs.read(row).text))
    for number, given in enumerate(inputs_of(rows), 1):
        try:
            classifier = program.route(given.get("group"))
            classifier.codebook.inputs.check(given)
            read = classifier.codebook.inputs.read(given)
        except InputError as error:
            raise DataError(f"unlabelled row {number}: {error}") from None
        except RowError:
            continue
        if taken and fold(read.text) in taken:
            continue
        seen[classifier] += 1
        if len(kept[classifier]) < most:
            kept[classifier].append(Unlabelled(given, read))
        elif (place := rng.randrange(seen[classifier])) < most:
            kept[classifier][place] = Unlabelled(given, read)
    for own in kept.values():
        rng.shuffle(own)
    return kept
