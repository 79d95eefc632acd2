"""The model's own evidence: the label that it wrote and, where it gives them, its probabilities."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from dspy.lm15 import Response

from ...fitting.arrays import Floats
from ...fitting.links import indicators
from ...lms.dspy_private import response_text
from ...tasks.targets import Target
from ..questions.codebook import Codebook
from .answers import AnswerReader
from .probabilities import FLOOR, answer_share, highest_probabilities, label_probabilities

PROBABILITIES, VOTE = "probabilities", "vote"
"""What a head reads of the model."""


class Reading(NamedTuple):
    """One reply. `label` is None if it could not be read."""

    reply: str
    label: Target | None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None


@lru_cache(maxsize=256)
def _reader(codebook: Codebook) -> AnswerReader:
    return AnswerReader(codebook.labels, codebook.markers())


def read_reply(
    response: Response, codebook: Codebook, offered: tuple[str, ...], options: Mapping[str, str] | None
) -> Reading:
    reply = response_text(response) or ""
    if codebook.multi_label:
        return _read_several(reply, response, codebook)
    label = _reader(codebook).read(reply, cut_off=response.finish_reason == "length", options=options)
    if label is None or not response.logprobs:
        return Reading(reply, label)
    if label not in offered:  # with no schema to hold it, a model may name a label that was left off its shortlist
        offered = (*offered, label)
    probabilities = label_probabilities(response.logprobs, label, offered) if codebook.probabilities else None
    if not probabilities:
        return Reading(reply, label, answer_share(response.logprobs, label, offered))
    if options is None and len(offered) < len(codebook.labels):
        probabilities = dict.fromkeys(codebook.labels, 0.0) | probabilities
    return Reading(reply, label, probabilities[label], probabilities)


def _read_several(reply: str, response: Response, codebook: Codebook) -> Reading:
    """Without a head, the confidence is the probability of the whole reply."""
    labels = _reader(codebook).read_several(reply, cut_off=response.finish_reason == "length")
    if labels is None or not response.logprobs:
        return Reading(reply, labels)
    chances = highest_probabilities(response.logprobs, labels, codebook.labels) if codebook.probabilities else None
    is_all_answer = not codebook.chain_of_thought
    confidence = min(1.0, math.exp(sum(token.logprob for token in response.logprobs))) if is_all_answer else None
    return Reading(reply, labels, confidence, chances)


def model_table(reads: str, readings: Sequence[Reading], labels: Sequence[str]) -> Floats:
    """A row for each reading and a column for each label: log-probabilities, or 1 for the vote."""
    if reads == VOTE:
        return indicators([each.label for each in readings], labels).astype(float)
    tables = [each.probabilities or {} for each in readings]
    return np.log(np.maximum([[table.get(label, 0.0) for label in labels] for table in tables], FLOOR))
