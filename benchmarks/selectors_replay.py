"""Record the embedded model's answers for candidates of real runs (see papers.py), then replay rounds of selection."""

import json
import random

import numpy as np
from common import THREADS, decode, encode, model_results, models, parser, sample
from papers import KEPT

from labelwright import Classifier, evaluate
from labelwright.optimizers.search.candidate import Answer, Candidate
from labelwright.optimizers.search.metric import Metric
from labelwright.optimizers.search.scoreboard import Scoreboard
from labelwright.optimizers.search.selectors import SELECTORS, select
from labelwright.tasks.metrics import Scores
from labelwright.tasks.splits import stratified_order

SETS = ("trec", "bank16")
RUNS = ("APE", "APE-OPRO", "ProTeGi", "APE number as published", "OPRO")
CANDIDATES, ROWS, BREADTH, BEAM, ROUNDS = 30, 210, 10, 3, 400


def recorded_rows(each):
    return each.train + each.spare[: ROWS - len(each.train)]


def instructions(name):
    """The distinct, usable candidates of the runs that have been made, in the order of RUNS."""
    paths = [path for run in RUNS if (path := KEPT / f"{name} {run}.candidates").exists()]
    rows = [row for path in paths for row in json.loads(path.read_text())["candidates"]]
    return list(dict.fromkeys(row["instructions"] for row in rows if not row["status"].startswith("rejected")))


def record(data, answers):
    for name in SETS:
        each = sample(data, name)
        for number, text in enumerate(instructions(name)[:CANDIDATES]):
            if (key := f"{name} {number:02}") not in answers:
                program = Classifier(each.seed_program.labels, text)
                program.set_lm(models()[0])
                result = evaluate(program, recorded_rows(each), num_threads=2 * THREADS)
                answers.put(key, encode(result.predicted, program.labels))


def fixed_third(board, new, beam):
    """The plain alternative: every new candidate meets the same third of the rows, and the best there wins."""
    rows = board.rows[: len(board.rows) // 3]
    board.play(new, rows)
    return board.leaders(beam + new, rows)[:BEAM]


def replay(gold, recorded, size, seed, selectors):
    """One round. The standing beam is the best 3 of 10 other candidates; the rows not trained on are held out."""
    rng = random.Random(seed)
    order = stratified_order(gold, rng)
    train, held_out = order[:size], order[size:]
    drawn = rng.sample(recorded, min(len(recorded), 2 * BREADTH))
    candidates = [Candidate(number, ()) for number in range(len(drawn))]
    earlier, new = candidates[:-BREADTH], candidates[-BREADTH:]
    outcomes = {}
    for name, selector in selectors.items():
        board = Scoreboard(
            gold, train, Metric("weighted_f1", gold, None), lambda pairs: [Answer(drawn[c.id][r]) for c, r in pairs]
        )
        board.play(earlier)
        beam = board.ranked(earlier)[:BEAM]
        beam = (
            select(selector, board, new, beam, BEAM, random.Random(seed)) if selector else fixed_third(board, new, beam)
        )
        winner = drawn[beam[0].id]
        scores = [Scores([gold[r] for r in rows], [winner[r] for r in rows]).weighted_f1 for rows in (held_out, order)]
        outcomes[name] = [sum(len(board.answers[candidate]) for candidate in new), *scores]
    return outcomes


def compare(gold, recorded, size, selectors, seeds=range(ROUNDS)):
    rounds = [replay(gold, recorded, size, seed, selectors) for seed in seeds]
    full, table = np.array([each["full"] for each in rounds]), {}
    for name in selectors:
        own = np.array([each[name] for each in rounds])
        lost = 100 * (full - own)
        table[name] = {
            "times fewer calls": round(full[:, 0].sum() / own[:, 0].sum(), 2),
            "points lost": round(lost[:, 1].mean(), 2),
            "standard error": round(lost[:, 1].std() / len(rounds) ** 0.5, 2),
            "points lost on all rows": round(lost[:, 2].mean(), 2),
        }
    return table


def recordings(data, answers, name):
    each = sample(data, name)
    recorded = [decode(codes, each.seed_program.labels) for key, codes in answers.items() if key.startswith(name)]
    return [row.label for row in recorded_rows(each)], recorded


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    answers, results = model_results("selector_answers"), model_results("selectors")
    if len(answers) < len(SETS) * CANDIDATES:
        record(data, answers)
    if len(answers) < len(SETS) * CANDIDATES:
        raise SystemExit(f"papers.py has to make more of these runs first: {', '.join(RUNS)}")
    for name in SETS:
        for size in (60, 180):
            table = compare(*recordings(data, answers, name), size, {**SELECTORS, "fixed third": None})
            results.put(f"{name} {size}", table)
