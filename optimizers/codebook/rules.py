"""Drafting a tie-break rule for the costliest confusion."""

from collections import defaultdict
from dataclasses import replace

import dspy

from ...modules.codebook import Codebook
from ..search.candidate import Candidate
from ..search.run import Run

MAX_CHARS = 300
_ROWS_SHOWN = 2


class TieBreak(dspy.Signature):
    """A classifier confuses the two labels above. In one sentence of at most 25 words, say when to choose the first
    and when the second. Name both labels. Speak of kinds of input, and do not quote the examples."""

    task: str = dspy.InputField()
    labels: str = dspy.InputField()
    examples: str = dspy.InputField()
    rule: str = dspy.OutputField(desc="the sentence")


def costliest_confusion(run: Run, current: Candidate, tried: set[frozenset[str]]) -> frozenset[str] | None:
    """The untried pair of labels that loses the most, if it is confused more than once."""
    board = run.board
    weights = board.metric.weights([board.gold[row] for row in board.rows])
    losses = defaultdict(list)
    for row, weight in zip(board.rows, weights, strict=True):
        if (label := board.answers[current][row].label) and label != board.gold[row]:
            losses[frozenset([label, board.gold[row]])].append(weight)
    pairs = [pair for pair, each in losses.items() if len(each) > 1 and pair not in tried]
    return max(pairs, key=lambda pair: sum(losses[pair]), default=None)


def draft(run: Run, current: Candidate, pair: frozenset[str]) -> tuple[Codebook, list[int]] | None:
    """The codebook with one more rule, and the rows that it was written from."""
    board, book = run.board, current.parts[run.target].codebook
    assert book is not None
    answers = board.answers[current]
    shown = []
    for label in sorted(pair):
        own = [row for row in run.train if board.gold[row] == label and row not in board.failed]
        own.sort(key=lambda row: row not in answers or answers[row].label == label)
        shown += own[: min(_ROWS_SHOWN, len(own) // 2)]
    meanings = dict(zip(book.labels, book.definitions, strict=True))
    inputs = {
        "task": run.text(current),
        "labels": "\n".join(f"- {label}: {meanings[label]}".removesuffix(": ") for label in sorted(pair)),
        "examples": "\n".join(f'"{run.student.show(row, 300)}" is {board.gold[row]}' for row in shown),
    }
    rule = " ".join(run.ask(dspy.Predict(TieBreak), [inputs], 0.0)[0].split())
    return (replace(book, rules=(*book.rules, rule)), shown) if rule else None


def affected_rows(run: Run, current: Candidate, pair: frozenset[str], shown: list[int]) -> list[int]:
    """Where a rule on the pair is tried first."""
    gold, answers = run.board.gold, run.board.answers[current]
    return [row for row in run.board.rows if row not in shown and {gold[row], answers[row].label} & pair]
