"""The step that tries a system message and another list style."""

from dataclasses import dataclass, replace

from ..search.estimate import Work
from ..search.setup import Setup
from .step import Limits, Search, Step

_TRIAL_ROWS = 16


@dataclass(frozen=True)
class Framing(Step):
    """Tries both on a few rows, and scores the better one in full if it leads."""

    name = "framing"

    def run(self, search: Search) -> None:
        run, judge = search.run, search.judge
        book, rows = search.codebook(judge.winner), run.board.rows[:_TRIAL_ROWS]
        if not search.can_pay(passes=1 + 2 * len(rows) / len(run.board.rows)):
            return
        books = [
            replace(book, framing="system" if book.framing == "user" else "user"),
            replace(book, label_style="number" if book.label_style == "hyphen" else "hyphen"),
        ]
        rivals = [run.variant(judge.winner, self.name, codebook=each) for each in books]
        run.board.play(rivals, rows)
        leader = max([judge.winner, *rivals], key=lambda each: judge.mean_merit(each, rows))
        if leader is not judge.winner:
            judge.consider(leader)

    def work(self, setup: Setup, limits: Limits) -> tuple[Work, Work]:
        trials = 2 * min(1, _TRIAL_ROWS / len(setup.choosing)) * setup.choosing_share
        return Work(trials), Work(trials + setup.choosing_share, growth=limits.prompt_bytes)
