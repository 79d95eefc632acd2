"""Label probabilities from the log-probabilities that providers return for the tokens of a reply."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from dspy.lm15 import TokenLogprob, TopLogprob

FLOOR = 1e-9


def _bytes(token: TokenLogprob | TopLogprob) -> bytes:
    return (bytes(token.bytes) if token.bytes else token.token.encode(errors="replace")).lower()


def _spelling(label: str) -> bytes:
    return json.dumps(label, ensure_ascii=False)[1:-1].encode().lower()


def _answer(tokens: Sequence[TokenLogprob], label: str) -> tuple[Sequence[TokenLogprob], int, bytes] | None:
    """The tokens from the label's start on, how many bytes of the first lie before it, and the byte that ends it."""
    pieces = [_bytes(token) for token in tokens]
    reply, spelling = b"".join(pieces), _spelling(label)
    quoted = reply.rfind(b'"' + spelling + b'"')
    start = quoted + 1 if quoted >= 0 else reply.rfind(spelling)
    if start < 0:
        return None
    ends = list(accumulate(map(len, pieces)))
    end = start + len(spelling)
    first, last = bisect_right(ends, start), bisect_right(ends, end)
    return tokens[first : last + 1], start - (ends[first] - len(pieces[first])), reply[end : end + 1]


def answer_probability(tokens: Sequence[TokenLogprob], label: str) -> float | None:
    """How likely the model was to write this label; None if the tokens do not spell it."""
    found = _answer(tokens, label)
    return found and min(1.0, math.exp(sum(token.logprob for token in found[0])))


def answer_share(tokens: Sequence[TokenLogprob], label: str, labels: tuple[str, ...]) -> float | None:
    """The label's share among the labels, or its plain probability if no alternatives are listed.

    llama.cpp and Ollama report probabilities from before the grammar, most of which go to text that was not allowed.
    Tokens that follow once a single label is left were forced, so they do not count against it.
    """
    shares = _shares(tokens, label, labels, until_settled=True) if label in labels else None
    return shares[label] if shares else answer_probability(tokens, label)


@lru_cache(maxsize=64)
def _sorted_spellings(labels: tuple[str, ...], ending: bytes) -> tuple[list[bytes], list[str]]:
    pairs = sorted((_spelling(label) + ending, label) for label in labels)
    return [spelling for spelling, _ in pairs], [label for _, label in pairs]


def label_probabilities(tokens: Sequence[TokenLogprob], label: str, labels: tuple[str, ...]) -> dict[str, float] | None:
    """A probability for every label, from the alternatives listed at each token of the answer.

    Only the generated path is visible. An alternative that several labels begin with is split evenly among them.
    Labels that leave the path by an unlisted token share what the listed ones left over, with a floor.
    """
    return _shares(tokens, label, labels, until_settled=False)


def highest_probabilities(
    tokens: Sequence[TokenLogprob], chosen: Sequence[str], labels: tuple[str, ...]
) -> dict[str, float] | None:
    """For a reply that lists several labels, each label's highest probability at any item.

    The first item alone would miss the labels that a model tends to name later (arXiv 2505.17510).
    """
    if not any(token.top for token in tokens):
        return None
    items = [each for label in chosen if (each := label_probabilities(tokens, label, labels))]
    return {label: max((each[label] for each in items), default=FLOOR) for label in labels}


def _shares(
    tokens: Sequence[TokenLogprob], label: str, labels: tuple[str, ...], *, until_settled: bool
) -> dict[str, float] | None:
    found = _answer(tokens, label)
    if not found or not any(token.top for token in found[0]):
        return None
    path, skip, ending = found
    spellings, names = _sorted_spellings(labels, ending)

    def matching(written: bytes) -> set[int]:
        """The labels that begin with `written`, or that it completes."""
        low = bisect_left(spellings, written)
        begun = set(range(low, bisect_left(spellings, written + b"\xff")))
        return begun or ({low - 1} if ending and low and written.startswith(spellings[low - 1]) else set())

    mass = [0.0] * len(names)
    alive, reach, written, lead = set(range(len(names))), 1.0, b"", _bytes(path[0])[:skip]
    for token in path:
        if until_settled and len(alive) == 1:
            break
        own = _bytes(token)
        staying = matching(written + own[len(lead) :]) if own != lead else alive
        listed = [(_bytes(top), math.exp(top.logprob)) for top in token.top if top.token != token.token]
        reached = set(staying)
        for piece, chance in listed:
            if piece.startswith(lead) and len(piece) > len(lead):
                takers = matching(written + piece[len(lead) :])
                reached |= takers
                for index in takers:
                    mass[index] += reach * chance / len(takers)
        chances = [math.exp(token.logprob), *(chance for _, chance in listed)]
        for index in (unlisted := alive - reached):
            mass[index] += reach * min(*chances, max(0.0, 1 - sum(chances)) / len(unlisted))
        alive, reach, written, lead = staying, reach * chances[0], written + own[len(lead) :], b""
    mass[names.index(label)] += reach
    floored = {name: max(amount, FLOOR) for name, amount in zip(names, mass, strict=True)}
    total = sum(floored.values())
    return {name: floored[name] / total for name in labels}
