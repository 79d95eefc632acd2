"""AMPO's default way to revise: one branch a round, for the label that is missed most."""

from collections import Counter, defaultdict

import dspy

from ..tasks.labels import fold
from ..tasks.schema import quote
from ..tasks.targets import members
from .branches import Branched, branch_in
from .search.candidate import Candidate
from .search.run import Run

_LOOKED_AT, _COVERED, _CONTRASTED, _SHOWN_CHARS = 20, 8, 6, 300
_TOLERATED_LOSS = 0.1


class Edit(dspy.Signature):
    """Write one general rule of at most 25 words that covers all the inputs to cover, and none of the others.
    Mention no particular topic. Give it the form of the rule above."""

    instruction: str = dspy.InputField()
    labels: str = dspy.InputField()
    pattern_of_failure: str = dspy.InputField()
    rule_that_misses_some: str = dspy.InputField()
    inputs_to_cover: str = dspy.InputField()
    other_inputs: str = dspy.InputField()
    form_of_the_rule: str = dspy.InputField()
    rule: str = dspy.OutputField(desc="the rule")


def edited(
    run: Run,
    current: Candidate,
    patterns: list[str],
    label: str | None,
    failures: list[int],
    *,
    may_add: bool,
    may_deepen: bool,
) -> list[str]:
    """A small model can write one sentence. Asked for a whole instruction, it writes its directions into it."""
    tree = Branched.read(run.text(current))
    place = tree.place_of(label) if label and may_deepen else None
    inputs = {"instruction": tree.trunk, "labels": run.labels, **_cases(run, current, label, failures)}
    inputs["rule_that_misses_some"] = "" if place is None else tree.branches[place]
    requests = [inputs | {"pattern_of_failure": pattern} for pattern in patterns]
    replies = run.ask(dspy.Predict(Edit), requests, 0.0, not_echoing=Edit.instructions)
    rules = [rule for reply in replies if fold(rule := branch_in(reply, label)) not in fold(run.text(current))]
    trees = [
        tree.with_branch(rule, place) if may_add or place is not None else tree.with_detail(rule) for rule in rules
    ]
    reader = run.setup.student.reader
    return [each.written(reader.labels if label and not reader.is_multi_label else ()) for each in trees]


def to_grow(run: Run, best: Candidate, current: Candidate, revisions: list[Candidate]) -> Candidate:
    """A branch often pays only once its neighbours have theirs, so it stays unless it does clear harm."""
    least = (run.board.score(best) or 0) - _TOLERATED_LOSS
    return next((each for each in run.board.ranked(revisions) if (run.board.score(each) or 0) >= least), current)


def alike(run: Run, current: Candidate, tries: Counter[str], count: int) -> tuple[str | None, list[int]]:
    """The label that is missed most and has been tried least, and failures that a branch for it could mend.

    There is no such label where rows have options, since a letter means something else in every row.
    """
    failures, by_label = run.mistakes(current, _LOOKED_AT), defaultdict(list)
    for row in failures:
        if run.setup.student.rows[row].get("options") is None:
            for label in sorted({*members(run.board.gold[row])} - {*members(run.board.answers[current][row].label)}):
                by_label[label].append(row)
    if not by_label:
        return None, failures[:count]
    label = max(by_label, key=lambda label: len(by_label[label]) / (1 + 4 * tries[label]))
    tries[label] += 1
    return label, by_label[label][:count]


def _cases(run: Run, current: Candidate, label: str | None, failures: list[int]) -> dict[str, str]:
    """Shown the failures alone, a small model writes a branch that fits only the first."""
    if label is None:
        return {"inputs_to_cover": run.describe(current, failures), "form_of_the_rule": "If the input ..., then ..."}
    rows = [row for row in run.rng.sample(run.setup.train, len(run.setup.train)) if row not in failures]
    own = failures + [row for row in rows if label in members(run.board.gold[row])]
    others = [row for row in rows if label not in members(run.board.gold[row])]
    return {
        "inputs_to_cover": "\n".join(f"- {run.setup.student.show(row, _SHOWN_CHARS)}" for row in own[:_COVERED]),
        "other_inputs": "\n".join(f"- {run.setup.student.show(row, _SHOWN_CHARS)}" for row in others[:_CONTRASTED]),
        "form_of_the_rule": f"If the input ..., then choose {quote(label)}.",
    }
