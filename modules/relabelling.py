"""Adding, renaming and merging labels, with all that a classifier holds of them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import DataError
from ..fitting.arrays import Floats, as_saved
from ..fitting.discriminant import Linear
from ..fitting.sets import SetHead
from ..tasks.labels import check_labels, fold, label_entries, short_list, tidy_label
from ..tasks.targets import Target, from_plain, label_set, plain
from .decision.calibration import Calibration
from .evidence.lines import to_line
from .evidence.local import LocalScores
from .memory import Memory
from .questions.codebook import Codebook
from .questions.nearest import Nearest, Neighbour, spoken
from .saved.form import Contents


@dataclass(frozen=True)
class Change:
    """`names` has the new name of every old label, and `added` the definition of each label that is new."""

    names: Mapping[str, str]
    added: Mapping[str, str]

    @classmethod
    def of(cls, book: Codebook, add: Any, rename: Mapping[Any, Any], merge: Mapping[Any, Iterable[Any]]) -> "Change":
        listed = {fold(label): label for label in book.labels}
        moves = [(old, new, False) for old, new in rename.items()]
        for new, olds in merge.items():
            moves += [(old, new, True) for old in ([olds] if isinstance(olds, str) else olds)]
        names: dict[str, str] = {}
        for old, new, _ in moves:
            label = listed.get(fold(tidy_label(old)))
            if label is None:
                raise DataError(f"there is no label {old!r}; the labels are {short_list(book.labels)}")
            if label in names:
                raise DataError(f"the label {label!r} is given two new names")
            names[label] = tidy_label(new)
        staying = {fold(label): label for label in book.labels if label not in names}
        names = {label: staying.get(fold(names.get(label, label)), names.get(label, label)) for label in book.labels}
        taken = list(map(fold, names.values()))
        if clashes := [new for _, new, is_merge in moves if not is_merge and taken.count(fold(tidy_label(new))) > 1]:
            raise DataError(f"two labels would both be named {clashes[0]!r}; to make them one, use merge=")
        added = label_entries(add)
        check_labels([*dict.fromkeys(names.values()), *(label for label, _ in added)])
        return cls(names, dict(added))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return (*dict.fromkeys(self.names.values()), *self.added)

    def target(self, target: Target) -> Target:
        return self.names[target] if isinstance(target, str) else label_set(self.names[label] for label in target)

    def text(self, text: str) -> str:
        """With each label that it names renamed."""
        moved = sorted((old for old, new in self.names.items() if old != new), key=len, reverse=True)
        pattern = rf"(?<![\w-])(?:{'|'.join(map(re.escape, moved))})(?![\w-])"
        return re.sub(pattern, lambda found: self.names[found[0]], text) if moved else text

    def sources(self, label: str) -> list[str]:
        return [old for old, new in self.names.items() if new == label]

    @cached_property
    def sums(self) -> Floats:
        """A row for each old label, with a 1 under its new one."""
        return np.array([[new == label for label in self.labels] for new in self.names.values()], dtype=float)

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.sums / np.maximum(self.sums.sum(0), 1))


def relabelled(contents: Contents, change: Change) -> Contents:
    """The calibration still names the old prompt. The model has not been heard under the new one, so no threshold and
    no student's certificate is carried over."""
    quoted = {f'"{old}"': f'"{new}"' for old, new in change.names.items()}
    return replace(
        contents,
        instructions=re.sub(r'"[^"]*"', lambda found: quoted.get(found[0], found[0]), contents.instructions),
        codebook=_codebook(contents.codebook, change),
        examples=[each | {"label": plain(change.target(from_plain(each["label"])))} for each in contents.examples],
        nearest=contents.nearest and _nearest(contents.nearest, change),
        calibration=contents.calibration and _calibration(contents.calibration, change),
        cascade=None,
        token_use=None,
        memory=contents.memory and _memory(contents.memory, change),
    )


def _codebook(book: Codebook, change: Change) -> Codebook:
    meanings, parents = dict(zip(book.labels, book.definitions, strict=True)), book.parent_of

    def meaning(label: str) -> str:
        sources = change.sources(label)
        if len(sources) > 1:  # the names that are going say what the merged label covers
            return "; ".join(filter(None, (meanings[old] or (spoken(old) if old != label else "") for old in sources)))
        return meanings[sources[0]] if sources else change.added[label]

    def parent(label: str) -> str:
        above = next((parents[old] for old in change.sources(label)), label)
        return change.names.get(above, above)

    renamed = {old: change.names[new] for old, new in book.renamed} | dict(change.names)
    present = set(map(fold, change.labels))
    return replace(
        book,
        labels=change.labels,
        definitions=tuple(map(meaning, change.labels)),
        rules=tuple(map(change.text, book.rules)),
        catch_all=book.catch_all and change.names[book.catch_all],
        parents=tuple(map(parent, change.labels)) if book.parents else (),
        renamed=tuple(sorted((old, new) for old, new in renamed.items() if fold(old) not in present)),
    )


def _nearest(nearest: Nearest, change: Change) -> Nearest:
    labels, vectors = tuple(dict.fromkeys(change.names[label] for label in nearest.labels)), nearest.vectors
    if nearest.embedder and vectors is not None:
        vectors = np.vstack([vectors[: len(nearest.neighbours)], as_saved(nearest.embedder(list(map(spoken, labels))))])
    neighbours = tuple(Neighbour(each.inputs, change.target(each.label)) for each in nearest.neighbours)
    return replace(nearest, neighbours=neighbours, labels=labels, vectors=vectors)


def _calibration(fit: Calibration, change: Change) -> Calibration:
    """A merged label gets the mean of its parts' scores. For a new one the model's vote stands."""
    head, sums, means = fit.head, change.sums, change.means
    is_new = sums.sum(0) == 0
    moved: dict[str, Any] = {
        "offsets": head.offsets @ means + is_new * head.offsets.mean(),
        "shares": np.where(is_new, np.median(head.shares), np.log(np.maximum(np.exp(head.shares) @ sums, 1e-12))),
        "protected": (head.protected @ sums > 0) | is_new,
        "unlearnt": ~head.unlearnt @ sums == 0,
        "mix": None if head.mix is None else (sums.T @ head.mix @ means).astype(np.float32).astype(float),
    }
    if isinstance(head, SetHead):
        moved["thresholds"] = head.thresholds @ means + is_new * 0.5
    local = {
        name: LocalScores(
            each.embedder, Linear(as_saved(each.linear.weights @ means), as_saved(each.linear.offsets @ means))
        )
        for name, each in fit.local.items()
    }
    return replace(fit, labels=change.labels, head=replace(head, **moved), local=local, review_below=None)


def _memory(memory: Memory, change: Change) -> Memory:
    """It still knows which rows were learnt from and which were held out, and forgets the model's answers."""

    def moved(lines: Mapping[str, str]) -> dict[str, str]:
        targets = {key: memory.target(line) for key, line in lines.items()}
        return {key: to_line(change.labels, each and change.target(each), None) for key, each in targets.items()}

    trial = memory.trial and memory.trial._replace(answers=moved(memory.trial.answers))
    return Memory(change.labels, memory.rows, moved(memory.labelled), {}, trial)
