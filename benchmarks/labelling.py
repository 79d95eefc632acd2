"""`suggest` beside random rows, and `audit` beside cleanlab. No language model takes part."""

import random
import warnings
from functools import cache

import dspy
import numpy as np
from common import Results, parser, sample
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from labelwright import audit, suggest
from labelwright.fitting.discriminant import Totals, fit_discriminant
from labelwright.fitting.links import ONE_LABEL
from labelwright.fitting.logistic import summed_scores
from labelwright.lms.embedders import NGrams, OnnxEmbedder
from labelwright.modules.questions.nearest import spoken
from labelwright.tasks.metrics import Scores

DRAWS, POOL_ROWS, TEST_ROWS = 5, 4000, 1000
ROUNDS = (2, 1, 1)
"""The rows suggested in each round, as multiples of the number of labels. The first starts from the names alone."""
AUDITED_ROWS, FLIPPED = 2000, 0.1


class Remembering(OnnxEmbedder):
    """The default embedder, without embedding a text anew in every draw."""

    def __init__(self):
        super().__init__()
        self._one = cache(lambda text: OnnxEmbedder._embed(self, [text], None)[0])

    def _embed(self, texts, ledger):
        return list(map(self._one, texts))


EMBEDDER = Remembering()


def f1_of(train, test, labels):
    """Of the scorers that a head weighs, which count the labels' names as rows; and of plain logistic regression."""
    texts, given = [row.text for row in train], [row.label for row in train]
    seen, fresh = (
        [each(own) for each in (EMBEDDER, NGrams())]
        for own in (texts + list(map(spoken, labels)), [row.text for row in test])
    )
    codes = ONE_LABEL.codes(given + labels, labels)
    fitted = [fit_discriminant(block, codes, Totals.of(block[:0], codes[:0], len(labels))) for block in seen]
    plain = LogisticRegression(C=10, max_iter=300).fit(np.hstack(seen)[: len(train)], given)
    answers = (
        [labels[code] for code in summed_scores(fitted, fresh).argmax(1)],
        plain.predict(np.hstack(fresh)).tolist(),
    )
    return [Scores([row.label for row in test], each).weighted_f1 for each in answers]


def suggesting(each, on_spare_rows):
    labels, scores = each.seed_program.labels, {"suggested": [], "random": [], "twice as many random": []}
    for draw in range(DRAWS):
        rows = random.Random(draw).sample(each.spare, len(each.spare))
        test = rows[: min(TEST_ROWS, len(rows) // 4)] if on_spare_rows else each.test
        pool, chosen = rows[len(test) if on_spare_rows else 0 :][:POOL_ROWS], []
        for multiple in ROUNDS:
            texts = [row.text for row in pool]
            sheet = suggest(labels, texts, multiple * len(labels), trainset=chosen, embedder=EMBEDDER, seed=draw)
            chosen += [pool[place] for place in sheet.index]
        for name, train in zip(scores, [chosen, pool[: len(chosen)], pool[: 2 * len(chosen)]], strict=True):
            scores[name].append(f1_of(train, test, labels))
    return {"rows": len(chosen), **{name: np.mean(each, axis=0).tolist() for name, each in scores.items()}}


def by_cleanlab(rows):
    from cleanlab.rank import get_label_quality_scores

    vectors, given = (
        EMBEDDER([row.text for row in rows]),
        np.unique([row.label for row in rows], return_inverse=True)[1],
    )
    chances = cross_val_predict(LogisticRegression(C=10, max_iter=300), vectors, given, cv=5, method="predict_proba")
    return np.argsort(get_label_quality_scores(given, chances))


def auditing(each, on_spare_rows):
    labels, shares = each.seed_program.labels, {"audit": [], "cleanlab": []}
    for draw in range(3):
        rng = random.Random(draw + 100 * on_spare_rows)
        rows = rng.sample(each.spare, min(AUDITED_ROWS, len(each.spare)))
        flipped = rng.sample(range(len(rows)), int(FLIPPED * len(rows)))
        for place in flipped:
            wrong = rng.choice([label for label in labels if label != rows[place].label])
            rows[place] = dspy.Example(text=rows[place].text, label=wrong).with_inputs("text")
        ours = audit(each.seed_program, rows, embedder=EMBEDDER).index
        for name, ranked in [("audit", ours), ("cleanlab", by_cleanlab(rows))]:
            shares[name].append(np.isin(flipped, ranked[: len(flipped)]).mean())
    return {"rows": len(rows), **{name: np.mean(each) for name, each in shares.items()}}


JOBS = {
    "suggest": (suggesting, ["bank16", "banking77", "massive_de"]),
    "audit": (auditing, ["trec", "bank16", "banking77"]),
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--jobs", nargs="+", default=list(JOBS), choices=list(JOBS))
    arguments.add_argument("--spare", action="store_true", help="use other training rows, to make design choices")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    results = Results("labelling-spare" if options.spare else "labelling")
    for job in options.jobs:
        measure, sets = JOBS[job]
        for name in sets:
            each = sample(options.data, name, test_rows=TEST_ROWS)
            results.once(f"{job} {name}", lambda each=each, measure=measure: measure(each, options.spare))
