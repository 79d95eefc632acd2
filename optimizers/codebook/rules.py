"""The step that drafts a tie-break rule for the costliest confusion."""

from collections import defaultdict
from dataclasses import dataclass, replace

import dspy

from ...errors import check_count
from ...modules.questions.codebook import Codebook
from ...tasks.targets import as_cell, confused, members
from ..search.candidate import Candidate
from ..search.estimate import Work
from ..search.run import Run
from ..search.setup import Setup
from .examples import with_codebook
from .step import Limits, Search, Step

MAX_CHARS = 300
_ROWS_SHOWN = 2
_PATIENCE = 2
_ASKED_BYTES, _RULE_BYTES = 1200, 200


class TieBreak(dspy.Signature):
    """A classifier confuses the two labels above. In one sentence of at most 25 words, say when to choose the first
    and when the second. Name both labels. Speak of kinds of input, and do not quote the examples."""

    task: str = dspy.InputField()
    labels: str = dspy.InputField()
    examples: str = dspy.InputField()
    rule: str = dspy.OutputField(desc="the sentence")


@dataclass(frozen=True)
class Rules(Step):
    """Tries up to `depth` rules, each first on the rows that it can affect. Stops after two in a row do not pay."""

    name = "rules"
    depth: int = 5

    def __post_init__(self) -> None:
        check_count("depth", self.depth, 0)

    def run(self, search: Search) -> None:
        run, judge = search.run, search.judge
        drafting = run.setup.sizes.proposal(_ASKED_BYTES, _RULE_BYTES)
        tried: set[frozenset[str]] = set()
        failures = 0
        while search.material.has_fixed_meanings and len(tried) < self.depth and failures < _PATIENCE:
            before = judge.winner
            pair = _costliest_confusion(run, before, tried)
            if not pair or not search.can_pay(growth=_RULE_BYTES, besides=drafting):
                return
            tried.add(pair)
            if drafted := _draft(run, before, search.codebook(before), pair):
                book, shown = drafted
                edited = with_codebook(search, "rule", book)
                edited.problem = edited.problem or run.objection(book.rules[-1], MAX_CHARS)
                affected = _affected_rows(run, before, pair, shown)
                if not edited.problem and judge.mean_merit(edited, affected) > judge.mean_merit(before, affected):
                    judge.consider(edited, written_from=shown)
            failures = failures + 1 if judge.winner is before else 0

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        passes = self.depth * setup.choosing_share
        return Work(0), Work(passes, self.depth, limits.prompt_bytes, _ASKED_BYTES, 2 * _RULE_BYTES)


def _costliest_confusion(run: Run, current: Candidate, tried: set[frozenset[str]]) -> frozenset[str] | None:
    """The untried pair of labels that loses the most, if it is confused more than once."""
    board = run.board
    weights = board.metric.weights([board.gold[row] for row in board.rows])
    losses = defaultdict(list)
    for row, weight in zip(board.rows, weights, strict=True):
        for pair in confused(board.gold[row], board.answers[current][row].label):
            losses[frozenset(pair)].append(weight)
    pairs = [pair for pair, each in losses.items() if len(each) > 1 and pair not in tried]
    return max(pairs, key=lambda pair: sum(losses[pair]), default=None)


def _draft(run: Run, current: Candidate, book: Codebook, pair: frozenset[str]) -> tuple[Codebook, list[int]] | None:
    """The codebook with one more rule, and the rows that it was written from."""
    board = run.board
    answers = board.answers[current]
    shown = []
    for label in sorted(pair):
        own = [row for row in run.setup.train if label in members(board.gold[row]) and row not in board.failed]
        own.sort(key=lambda row: row not in answers or board.is_right(current, row))
        shown += own[: min(_ROWS_SHOWN, len(own) // 2)]
    meanings = dict(zip(book.labels, book.definitions, strict=True))
    inputs = {
        "task": run.text(current),
        "labels": "\n".join(f"- {label}: {meanings[label]}".removesuffix(": ") for label in sorted(pair)),
        "examples": "\n".join(f'"{run.setup.student.show(row, 300)}" is {as_cell(board.gold[row])}' for row in shown),
    }
    rule = " ".join(run.ask(dspy.Predict(TieBreak), [inputs], 0.0)[0].split())
    return (replace(book, rules=(*book.rules, rule)), shown) if rule else None


def _affected_rows(run: Run, current: Candidate, pair: frozenset[str], shown: list[int]) -> list[int]:
    """Where a rule on the pair is tried first."""
    gold, answers = run.board.gold, run.board.answers[current]
    return [
        row for row in run.board.rows if row not in shown and pair & {*members(gold[row]), *members(answers[row].label)}
    ]
