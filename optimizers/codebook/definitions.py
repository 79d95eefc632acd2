"""The step that drafts a short definition for each label that has none."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace

import dspy

from ...modules.evidence.answers import AnswerReader
from ...modules.questions.codebook import Codebook
from ...tasks.targets import confused
from ..search.candidate import Candidate
from ..search.estimate import Work
from ..search.run import Run
from ..search.setup import Setup
from .examples import rows_by_label, with_codebook
from .step import Limits, Search, Step

LABELS_A_CALL, _LABELS_A_SECOND_CALL = 12, 3
ROWS_SHOWN = 2
SHOWN_CHARS = 160
MAX_CHARS = 200
_USUAL_BYTES, _DIRECTIONS_BYTES = 90, 500


class Define(dspy.Signature):
    """Define each label above in at most 12 words, so that a reader can tell it from the labels most like it.
    Describe the inputs that belong under it. Do not quote the examples.
    Write one line for each label, in the form: label: definition"""

    task: str = dspy.InputField()
    labels_with_examples: str = dspy.InputField()
    definitions: str = dspy.OutputField(desc="the definitions")


@dataclass(frozen=True)
class Definitions(Step):
    """Drafts them a dozen at a time, with labels that are confused side by side. The user's own are kept."""

    name = "definitions"

    def run(self, search: Search) -> None:
        sizes = search.run.setup.sizes
        growth, calls = sizes.labels * _USUAL_BYTES, 1 + sizes.labels // LABELS_A_CALL
        drafting = sizes.proposal(_listing_bytes(search.run.setup, sizes.labels), growth)._replace(calls=calls)
        if not search.material.has_fixed_meanings or not search.can_pay(growth=growth, besides=drafting):
            return
        if drafted := _draft(search, search.judge.winner):
            search.judge.consider(with_codebook(search, self.name, drafted[0]), written_from=drafted[1])

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        labels = setup.sizes.labels
        at_once = min(labels, LABELS_A_CALL)
        calls = math.ceil(labels / LABELS_A_CALL)
        asked, written = _listing_bytes(setup, at_once), at_once * _USUAL_BYTES
        growth = min(labels * MAX_CHARS, max(limits.prompt_bytes, labels * _USUAL_BYTES))
        return Work(0), Work(setup.choosing_share, calls + labels / _LABELS_A_SECOND_CALL, growth, asked, written)


def _listing_bytes(setup: Setup, labels: int) -> float:
    sizes = setup.sizes
    a_label = sizes.label_bytes / sizes.labels + ROWS_SHOWN * min(sizes.row_bytes, SHOWN_CHARS)
    return _DIRECTIONS_BYTES + labels * a_label


def _draft(search: Search, current: Candidate) -> tuple[Codebook, set[int]] | None:
    """The codebook with drafted definitions, and the rows that they were written from."""
    run, book = search.run, search.codebook(current)
    shown = {label: rows[: min(ROWS_SHOWN, len(rows) // 2)] for label, rows in rows_by_label(search).items()}
    known = dict(zip(book.labels, book.definitions, strict=True))
    drafts: dict[str, str] = {}
    # A strong model defines a whole group in one call. What a weak one skips or garbles is asked again in threes.
    for size in (LABELS_A_CALL, _LABELS_A_SECOND_CALL):
        wanted = [label for label in _neighbours_together(run, current) if not known[label] and label not in drafts]
        wanted = [label for label in wanted if label != book.catch_all]
        calls = math.ceil(len(wanted) / size)
        groups = [wanted[i * len(wanted) // calls : (i + 1) * len(wanted) // calls] for i in range(calls)]
        requests = [
            {"task": run.text(current), "labels_with_examples": _listing(run, group, shown)} for group in groups
        ]
        for group, reply in zip(groups, run.ask(dspy.Predict(Define), requests, 0.0), strict=True):
            found = read_definitions(reply, group)
            drafts |= {label: text for label, text in found.items() if not run.objection(text, MAX_CHARS)}
    if not drafts:
        return None
    definitions = tuple(known[label] or drafts.get(label, "") for label in book.labels)
    return replace(book, definitions=definitions), {row for label in drafts for row in shown.get(label, [])}


def _listing(run: Run, labels: list[str], shown: dict[str, list[int]]) -> str:
    return "\n".join(
        f"- {label}" + "".join(f'\n  e.g. "{run.setup.student.show(row, SHOWN_CHARS)}"' for row in shown.get(label, []))
        for label in labels
    )


def _neighbours_together(run: Run, current: Candidate) -> list[str]:
    """The labels, each followed where possible by the one that it is most often confused with."""
    counts: dict[str, Counter[str]] = {label: Counter() for label in run.setup.student.reader.labels}
    for row, answer in sorted(run.board.answers[current].items()):
        for missed, extra in confused(run.board.gold[row], answer.label):
            counts[missed][extra] += 1
            counts[extra][missed] += 1
    order: dict[str, None] = {}
    for start in counts:
        label: str | None = start
        while label is not None and label not in order:
            order[label] = None
            label = next((other for other, _ in counts[label].most_common() if other not in order), None)
    return list(order)


def read_definitions(reply: str, labels: list[str]) -> dict[str, str]:
    """The lines of the form "label: definition". A label may itself hold a colon or a dash."""
    reader, found = AnswerReader(labels), dict[str, str]()
    for line in reply.splitlines():
        line = re.sub(r"^\s*(?:[-*\u2022]|\d+[.)])\s+", "", line).replace("**", "")
        for mark in reversed(list(re.finditer(r":| [-\u2013\u2014] ", line))):
            name = line[: mark.start()].strip()
            if label := reader.find(name) or reader.find(name.strip("\"'`")):
                found.setdefault(label, " ".join(line[mark.end() :].split()).strip('"'))
                break
    return found
