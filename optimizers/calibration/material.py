"""The student's classifier, and its labelled rows as that classifier sees them."""

from collections.abc import Callable
from contextlib import suppress

from ...errors import EmbedderError, MissingExtraError, RowError
from ...lms.embedders import Embedder, EmbedderLike, embedder_for
from ...tasks.schema import Row
from ..search.run import Run


class Material:
    """
    Attributes:
        place: Where the classifier stands among the student's predictors.
        rows: Those that it can read, by index.
        has_fixed_meanings: False if rows have options, since a letter then means something else in every row.
        embedder: None if none was wanted, none is of use, or it cannot be had.
    """

    def __init__(self, run: Run, embedder: EmbedderLike) -> None:
        student = run.setup.student
        ((self.place, self.classifier),) = student.classifiers.items()
        self.rows: dict[int, Row] = {}
        for row in range(len(student.rows)):
            with suppress(RowError):
                self.rows[row] = self.classifier.codebook.inputs.read(student.classifier_inputs(row))
        self.has_fixed_meanings = all(row.options is None for row in self.rows.values())
        self.embedder = loaded(embedder, run.warn) if self.has_fixed_meanings else None


def loaded(given: EmbedderLike, warn: Callable[[str], None]) -> Embedder | None:
    """The embedder, or else a warning."""
    embedder = embedder_for(given)
    try:
        return embedder and embedder.load()
    except (EmbedderError, MissingExtraError) as error:
        warn(f"compiled without an embedder: {error}")
        return None
