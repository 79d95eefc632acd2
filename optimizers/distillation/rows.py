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
    held_out: Sequence[dspy.Example],
    max_asked: int,
    rng: random.Random,
) -> dict[Classifier, list[Unlabelled]]:
    """By classifier, in random order. Rows that cannot be read are left out."""
    kept: dict[Classifier, list[Unlabelled]] = {each: [] for each in program.groups().values()}
    seen, most = dict.fromkeys(kept, 0), max(_ROWS_KEPT, 2 * max_asked)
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
        each = Unlabelled(given, read, text in labelled_texts, text in held_out_texts)
        seen[classifier] += 1
        if len(kept[classifier]) < most:
            kept[classifier].append(each)
        elif (place := rng.randrange(seen[classifier])) < most:
            kept[classifier][place] = each
    for own in kept.values():
        rng.shuffle(own)
    return kept


def _texts(program: Classifier | Router, rows: Sequence[dspy.Example]) -> set[str]:
    texts = set()
    for row in rows:
        with suppress(RowError):
            texts.add(fold(program.route(row.get("group")).codebook.inputs.read(row).text))
    return texts
