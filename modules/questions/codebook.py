"""The part of a classifier that is neither its instructions nor its examples."""

from dataclasses import dataclass, field
from functools import cached_property

from ...errors import DataError, check_choice
from ...tasks.labels import check_labels, fold, short_list
from ...tasks.schema import Inputs
from ...tasks.targets import Target, label_set, members

LABEL_STYLES = ("hyphen", "number", "letter")
FRAMINGS = ("user", "system")
SWITCHES = ("catch_all", "label_style", "framing", "chain_of_thought", "constrain", "probabilities", "multi_label")
"""The fields that are a single plain value."""


@dataclass(frozen=True)
class Codebook:
    """See `Classifier` for the fields. `definitions` has one entry a label, empty where there is none.

    `parents` is empty, or has one entry a label too. A label with no parent is its own. `renamed` pairs each name
    that a label once had with its present one.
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
    multi_label: bool = False
    renamed: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        check_labels(self.labels)
        check_choice("label_style", self.label_style, LABEL_STYLES)
        check_choice("framing", self.framing, FRAMINGS)
        if self.catch_all is not None and self.catch_all not in self.labels:
            raise DataError(f"the catch-all {self.catch_all!r} is not among the labels")

    @cached_property
    def parent_of(self) -> dict[str, str]:
        return dict(zip(self.labels, self.parents, strict=False))

    @property
    def output(self) -> str:
        """The name of the field that holds the answer."""
        return "labels" if self.multi_label else "label"

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each label, by the folded form of every name that it goes by."""
        return {fold(old): new for old, new in self.renamed} | {fold(label): label for label in self.labels}

    def spelled(self, target: Target) -> Target:
        """As the list spells it."""
        if gone := [label for label in members(target) if fold(label) not in self.spellings]:
            raise DataError(f"the examples have labels that the classifier lacks: {short_list(gone)}")
        labels = [self.spellings[fold(label)] for label in members(target)]
        if self.multi_label:
            return label_set(labels)
        if len(labels) != 1:
            raise DataError(f"an example must have one label, got {labels}; for several, pass multi_label=True")
        return labels[0]

    def markers(self) -> list[str]:
        """What stands before each label in the list: 1, 2, 3 or A, B, ... Z, AA; nothing for hyphens."""
        count = range(1, len(self.labels) + 1)
        return {"number": list(map(str, count)), "letter": list(map(_letters, count))}.get(self.label_style, [])


def _letters(number: int) -> str:
    rest, last = divmod(number - 1, 26)
    return (_letters(rest) if rest else "") + chr(ord("A") + last)
