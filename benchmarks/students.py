"""What pays in a distilled student: soft labels, n-grams, a stronger embedder, a tuned one. Run distill.py first.

All on the unlabelled rows of distill.py, which come from the training file. Thresholds are read off the rows that are
scored, with no certificate, so the figures only rank the students.
"""

import warnings

import dspy
import numpy as np
import torch
from common import THREADS, model_results, models, parser, sample
from distill import STRONG, taught_by, unlabelled
from sentence_transformers import SentenceTransformer

from labelwright import evaluate
from labelwright.fitting.certificate import Guesses
from labelwright.fitting.logistic import fit_logistic, summed_scores
from labelwright.lms.embedders import NGrams, OnnxEmbedder
from labelwright.tasks.metrics import Scores

SCORED_ROWS, AGREEMENT = 600, 0.95
SMALL = "sentence-transformers/all-MiniLM-L6-v2"


class Lesson:
    """The first `SCORED_ROWS` texts are scored. The others, and the labelled rows, teach."""

    def __init__(self, each):
        teacher, rows = taught_by(each), unlabelled(each)
        self.labels, self._gold = list(teacher.labels), [row.label for row in rows[:SCORED_ROWS]]
        answers = evaluate(teacher, rows, num_threads=THREADS).predictions
        self.texts = [row.text for row in [*rows, *each.train]]
        self._codes = np.array([self.labels.index(row.label) for row in [*answers, *each.train]])
        self._soft = np.eye(len(self.labels))[self._codes]
        self._soft[: len(rows)] = [[answer.probabilities[label] for label in self.labels] for answer in answers]

    def targets(self, softness=0.5):
        return (softness * self._soft + (1 - softness) * np.eye(len(self.labels))[self._codes])[SCORED_ROWS:]

    def measure(self, blocks, softness=0.5):
        fitted = fit_logistic([block[SCORED_ROWS:] for block in blocks], self.targets(softness))
        guesses = Guesses.of(summed_scores(fitted, [block[:SCORED_ROWS] for block in blocks]), True)
        differs = (guesses.labels != self._codes[:SCORED_ROWS])[np.argsort(-guesses.margins)]
        return {
            "sent": float(np.mean(differs.cumsum() > (1 - AGREEMENT) * SCORED_ROWS)),
            "alone_f1": Scores(self._gold, [self.labels[code] for code in guesses.labels]).weighted_f1,
        }


def tuned(lesson, epochs=3, batch=32):
    """The small embedder's vectors, after it has been trained to give the teacher's answers through a linear layer."""
    torch.manual_seed(0)
    encoder, texts = SentenceTransformer(SMALL), lesson.texts[SCORED_ROWS:]
    start = fit_logistic([encoder.encode(texts)], lesson.targets())[0]
    weights, offsets, targets = (
        torch.tensor(each).float() for each in (start.weights, start.offsets, lesson.targets())
    )
    optimizer = torch.optim.AdamW(encoder.parameters(), lr=5e-5)
    encoder.train()
    for _ in range(epochs):
        for places in torch.randperm(len(texts)).split(batch):
            tokens = encoder.tokenizer([texts[place] for place in places], padding=True, return_tensors="pt")
            scores = encoder(dict(tokens))["sentence_embedding"] @ weights + offsets
            torch.nn.functional.cross_entropy(scores, targets[places]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return encoder.encode(lesson.texts)


def students(each):
    lesson = Lesson(each)
    ngrams, small = NGrams.for_labels(len(lesson.labels))(lesson.texts), OnnxEmbedder()(lesson.texts)
    return {
        "default": lesson.measure([ngrams, small]),
        "hard labels": lesson.measure([ngrams, small], softness=0),
        "soft labels": lesson.measure([ngrams, small], softness=1),
        "n-grams alone": lesson.measure([ngrams]),
        "embedder alone": lesson.measure([small]),
        "stronger embedder": lesson.measure([ngrams, SentenceTransformer(STRONG).encode(lesson.texts)]),
        "tuned embedder": lesson.measure([ngrams, tuned(lesson)]),
    }


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=["trec", "bank16", "banking77"])
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    results = model_results("students")
    dspy.configure(lm=models()[0])
    for name in options.sets:
        results.once(name, lambda name=name: students(sample(options.data, name, probabilities=True)))
