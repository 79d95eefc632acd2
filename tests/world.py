"""A small fake world. Its model knows a label only once the prompt says what the label means.

It proves control flow, counts and faults. Its scores say nothing about F1 on a real model.
"""

import hashlib
import json
import math
import random
import re
import threading
import zlib
from collections import Counter

import dspy
from server import Reply

CLUES = {"boat": "sail", "food": "taste", "hike": "climb", "museum": "gallery"}
LABELS = list(CLUES)
SEED = "Pick the tour's category."


def rows(per_label=6, start=0):
    return [
        dspy.Example(text=f"Outing {number} on which guests {clue} all day", label=label).with_inputs("text")
        for number in range(start, start + per_label)
        for label, clue in CLUES.items()
    ]


def several(per_label=6, start=0):
    """As many rows as `rows`, with a list of labels each: most have one, some two, and a few none."""
    made = []
    for place, row in enumerate(rows(per_label, start)):
        text, labels, other = row.text, [row.label], LABELS[(place + 1 + place // 4) % 4]
        if place % 11 == 10:
            text, labels = f"Outing {start + place} on which guests rest all day", []
        elif place % 3 == 0 and other != row.label:
            text, labels = f"{text} and {CLUES[other]}", sorted([row.label, other])
        made.append(dspy.Example(text=text, label=labels).with_inputs("text"))
    return made


def _number(text):
    return zlib.crc32(text.encode())


def classify(prompt, text):
    """Right on every ninth row or if the prompt explains the clue, but never on rows numbered 5; else "boat"."""
    gold = next((label for label, clue in CLUES.items() if clue in text), "boat")
    knows = f"{CLUES[gold]} means" in prompt or _number(text) % 9 == 0
    return gold if knows and "Outing 5 " not in text else "boat"


class World:
    """With `vary`, a repeated request to the prompt model gets a new reply, as sampling would give."""

    def __init__(self, vary=True):
        self._vary, self._asked, self._lock = vary, Counter(), threading.Lock()

    def __call__(self, seen):
        if seen.row is not None and '"labels": [...]' in seen.text:
            labels = sorted({classify(seen.head, part) for part in seen.row.split(" and ") if "rest" not in part})
            return Reply(
                json.dumps({"labels": labels}), chances={each: 0.4 if each in labels else 0.05 for each in LABELS}
            )
        if (row := seen.row) is not None:
            label = classify(seen.head, row)
            chances = {each: 0.7 if each == label else 0.1 for each in LABELS}
            reasoning = {"reasoning": "It reads so."} if '"reasoning"' in seen.text else {}
            return Reply(json.dumps({**reasoning, "label": label}), chances=chances)
        if "Reply with the" not in seen.text:
            return self._as_xml(seen)
        with self._lock:
            self._asked[seen.text] += self._vary
            return self._propose(seen.text, self._asked[seen.text])

    def _propose(self, text, turn):
        if "Reply with the patterns" in text:
            tag = _number(text)
            return f"1. Rare words are missed {tag} (importance: 3)\n2. Verbs are ignored {tag} (importance: 9)"
        if "Reply with the definitions" in text:
            return "\n".join(f"{label}: {clue} means {label}" for label, clue in CLUES.items())
        if "Reply with the cause" in text or "Reply with the critique" in text:
            return f"The verb of the listing was not used ({_number(text)}/{turn})."
        known = [label for label, clue in CLUES.items() if f"{clue} means" in text]
        known += [label for label in LABELS[1:] if label not in known][:1]
        hints = " ".join(f"To {CLUES[label]} means {label}." for label in known)
        return f"Sort the tour, version {_number(text) % 9973}.{turn}. {hints}"

    def _as_xml(self, seen):
        """For plain DSPy predictors: every output field that the prompt names, in the default adapter's tags."""
        text = re.findall(r"Outing \d+ on which guests \w+ all day", seen.text)[-1]
        values = {name: classify(seen.text, text) for name in _output_fields(seen)}
        values |= {name: text for name in values if name in ("summary", "reasoning", "plan")}
        return "\n".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def _output_fields(seen):
    listed = re.search(r"Your output fields are:(.*?)(Output format|All interactions)", seen.text, re.DOTALL)[1]
    return re.findall(r"\d\. `(\w+)`", listed)


def always(text):
    """A prompt model for DSPy's own teleprompters, which writes `text` in every output field."""

    def script(seen):
        if "Outputs will be a JSON object" in seen.text:
            return json.dumps(dict.fromkeys(_output_fields(seen), text))
        return "".join(f"<{name}>{text}</{name}>" for name in _output_fields(seen))

    return script


class Nowhere:
    """An engine that passes requests on to a server. It has no address, so its run folders fit any port."""

    supports_response_schema = True
    supported_params = frozenset({"temperature", "max_tokens", "logprobs", "top_logprobs", "response_format"})

    def __init__(self, server):
        self._lm = server.lm()

    def complete(self, request):
        return self._lm(request)

    def __deepcopy__(self, memo):
        return self


_GOLD = {}


def opaque_rows(per_label=6, start=0, labels=LABELS):
    """Rows whose words say nothing of their label, so that only the model can know it."""
    made = []
    for number in range(start, start + per_label):
        for label in labels:
            text = f"Ticket {hashlib.sha256(f'{number} {label}'.encode()).hexdigest()[:10]}"
            _GOLD[text] = label
            made.append(dspy.Example(text=text, label=label).with_inputs("text"))
    return made


def gold_of(text):
    return _GOLD.get(text[:17]) or next((label for label, clue in CLUES.items() if clue in text), None)


def scorer(bias=0.0, signal=2.0, noise=0.3, bare=False):
    """Scores the right label higher, and "boat" higher by `bias` whatever the text. `bare` gives only the vote."""

    def script(seen):
        rng, offered = random.Random(seen.row), seen.schema["properties"]["label"]["enum"]
        scores = {n: signal * (n == gold_of(seen.row)) + bias * (n == "boat") + rng.gauss(0, noise) for n in offered}
        total = sum(map(math.exp, scores.values()))
        chances = {name: math.exp(score) / total for name, score in scores.items()}
        return Reply(json.dumps({"label": max(scores, key=scores.get)}), chances=None if bare else chances)

    return script


def learns_from_examples(seen):
    """Knows a label only if the prompt shows an example of it."""
    if seen.row is None:
        return "I have no idea."
    return gold_of(seen.row) if f"Label: {gold_of(seen.row)}\n" in seen.text else "boat"
