"""The part of a classifier that is neither its instructions nor its examples."""

from dataclasses import dataclass, field
from functools import cached_property

from ...errors import DataError, check_choice
from ...tasks.labels import check_labels
from ...tasks.schema import Inputs

LABEL_STYLES = ("hyphen", "number", "letter")
FRAMINGS = ("user", "system")
SWITCHES = ("catch_all", "label_style", "framing", "chain_of_thought", "constrain", "probabilities")
"""The fields that are a single plain value."""


@dataclass(frozen=True)
class Codebook:
    """See `Classifier` for the fields. `definitions` has one entry a label, empty where there is none.

    `parents` is empty, or has one entry a label too. A label with no parent is its own.
    """

    labels: tuple[str, ...]
    definitions: tuple[str, ...]
    rules: tuple[str, ...] = ()
    catch_all: str | None = None
    label_style: str = "hyphen"
    framing: str = "user"
    chain_of_thought: bool = False
    constrain: bool = True
    probabilities: bool = False
    inputs: Inputs = field(default_factory=Inputs)
    parents: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_labels(self.labels)
        check_choice("label_style", self.label_style, LABEL_STYLES)
        check_choice("framing", self.framing, FRAMINGS)
        if self.catch_all is not None and self.catch_all not in self.labels:
            raise DataError(f"the catch-all {self.catch_all!r} is not among the labels")

    @cached_property
    def parent_of(self) -> dict[str, str]:
        return dict(zip(self.labels, self.parents, strict=False))

    def markers(self) -> list[str]:
        """What stands before each label in the list: 1, 2, 3 or A, B, ... Z, AA; nothing for hyphens."""
        count = range(1, len(self.labels) + 1)
        return {"number": list(map(str, count)), "letter": list(map(_letters, count))}.get(self.label_style, [])


def _letters(number: int) -> str:
    rest, last = divmod(number - 1, 26)
    return (_letters(rest) if rest else "") + chr(ord("A") + last)
