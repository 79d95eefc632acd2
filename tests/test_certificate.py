"""The certificate and the drift alarm, over many simulated runs."""

import numpy as np
import pytest

from labelwright.fitting.certificate import NEVER, Guesses, certified_margin, rows_needed, sparing_labels
from labelwright.modules.decision.monitor import Monitor

CHANCES_OF_DISAGREEING = {
    "falls with the margin": lambda margin: 0.5 * (1 - margin) ** 3,
    "a useless student": lambda margin: np.full_like(margin, 0.4),
    "just over the promise": lambda margin: np.full_like(margin, 0.055),
    "worst when surest": lambda margin: 0.3 * margin**2,
}


@pytest.mark.parametrize("rows", [100, 600])
@pytest.mark.parametrize("kind", CHANCES_OF_DISAGREEING)
def test_the_promise_fails_in_at_most_one_run_in_twenty(kind, rows):
    chance, rng, every = CHANCES_OF_DISAGREEING[kind], np.random.default_rng(0), np.linspace(0, 1, 10_001)
    true_disagreement = []
    for _ in range(1000):
        margins = rng.random(rows)
        teachers = (rng.random(rows) < chance(margins)).astype(int)
        least = certified_margin(Guesses(np.zeros(rows, dtype=int), margins), teachers, 0.95)
        true_disagreement.append((chance(every) * (every > least)).mean())
    assert np.mean(np.array(true_disagreement) > 0.05) <= 0.05
    assert np.mean(true_disagreement) > (0.03 if rows == 600 else 0.015)  # and it is not kept by answering nothing


def test_the_fewest_rows_that_can_certify():
    for rows in (rows_needed(0.95) - 1, rows_needed(0.95)):
        labels = np.zeros(rows, dtype=int)
        assert certified_margin(Guesses(labels, np.ones(rows)), labels, 0.95) == (0 if rows == 59 else NEVER)


def test_a_rare_label_that_hides_in_another_keeps_its_recall():
    """Label 2 has 2% of the rows, and the student takes them all for label 0."""
    rng, recalls = np.random.default_rng(0), []
    for _ in range(200):
        teachers = rng.choice(3, 2000, p=[0.49, 0.49, 0.02])
        margins = sparing_labels(np.zeros(3), Guesses(teachers % 2, rng.random(2000)), teachers, 600)
        assert margins[1] == 0
        recalls.append(margins[0])
    assert np.mean(recalls) > 0.9 and np.quantile(recalls, 0.05) > 0.8


def checks_until_alarm(rng, disagreeing, most):
    monitor = Monitor(0.95, 0.8)
    for number, draw in enumerate(rng.random(most)):
        monitor.record(str(number), agrees=draw >= disagreeing)
        if monitor.has_drifted:
            return number
    return most


def test_the_alarm_is_quiet_while_the_promise_holds_and_quick_when_it_does_not():
    """The promise allows 6.25% of these local answers to disagree. 2,000 checks stand for 100,000 rows."""
    rng = np.random.default_rng(0)
    assert sum(checks_until_alarm(rng, 0.05, 2000) < 2000 for _ in range(100)) <= 1
    assert np.mean([checks_until_alarm(rng, 0.5, 2000) for _ in range(100)]) < 25
    assert np.mean([checks_until_alarm(rng, 0.15, 2000) for _ in range(100)]) < 300


def test_a_rare_label_of_which_half_hides_keeps_its_recall():
    """The rows that were chosen to teach hold none of the hidden half, since the student is sure of those."""
    rng, recalls = np.random.default_rng(0), []
    for _ in range(200):
        teachers = np.concatenate([rng.choice(3, 600, p=[0.49, 0.49, 0.02]), np.full(30, 2)])
        is_hidden = (teachers == 2) & (rng.random(630) < 0.5) & (np.arange(630) < 600)
        margins = sparing_labels(np.zeros(3), Guesses(np.where(is_hidden, 0, teachers), rng.random(630)), teachers, 600)
        recalls.append(0.5 + 0.5 * margins[0])
    assert np.mean(recalls) > 0.88 and np.quantile(recalls, 0.1) > 0.75
