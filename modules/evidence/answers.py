"""Finding the label in a model's reply. A reply that could mean two labels, or none, gives None."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from ...tasks.labels import as_text, fold
from ...tasks.targets import label_set

_THOUGHT_ENDS = re.compile(r".*</(?:think|thinking|reasoning)>", re.DOTALL | re.IGNORECASE)
_THOUGHT_BEGINS = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_NAMES = r"(?:(?:final|predicted)[ _])?(?:label|answer|category|class|classification|intent)"
# A bare value counts only once something follows it: a cut-off 1 may have been 12.
_VALUE = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|(?:-?[\d.]+|true|false)(?=\s*[,}\]\n]))"""
_IN_JSON = re.compile(rf"""["']{_NAMES}["']\s*:\s*(?:({_VALUE})|\[\s*({_VALUE})\s*\])""", re.IGNORECASE)
_INSIDE_A_LIST = r"""(?:"(?:[^"\\]|\\.)*"|[^\[\]"])*"""
_LIST = re.compile(rf"\[({_INSIDE_A_LIST})\]")
_KEYED_LIST = re.compile(rf"""["']labels["']\s*:\s*\[({_INSIDE_A_LIST})\]""")
_ITEMS = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|[^,\s][^,]*""")
_LIST_KEY = re.compile(r"\Alabels?\s*:", re.IGNORECASE)
_STATEMENT = re.compile(
    rf"\b(?:{_NAMES}\b[^.,:]{{0,40}}?\b(?:is|would be|should be)|(?:classif|categori[sz]|label)\w* (?:\w+ ){{0,2}}as)\b"
    r"[*_]*\s*:?(?:\*\*|__)?\s*(.+)"
)
_AFTER_KEY = re.compile(rf"\b{_NAMES}[*_]*\s*[:=\uff1a](?:\*\*|__)?\s*(.+)", re.IGNORECASE)
_WRAPPED = re.compile(r"""(\*+|_+|`+|"|')(.+)\1|[\[(<\u201c\u2018\u00ab\u300c](.+)[\])>\u201d\u2019\u00bb\u300d]""")
_TAGGED = re.compile(r"<(\w+)>(.*)</\1>")
_ITEM = re.compile(r"\(?(\w{1,4})[.):] (.+)")
_WORD = re.compile(r"[\w'\u2019]+|[^\w\s*`\"\u201c\u201d]")
_BEFORE = {"is", "as", "be", "to", "under", "a", "an", "the", "it's", "label", "category", "option", "choose", "say"}
_AFTER = {"because", "since", "as", "category", "label", "class"}
_DOUBTS = {"not", "no", "never", "neither", "nor", "none", "or", "maybe", "perhaps", "except", "cannot", "?", "/"}
_DENIALS = {"wrong", "incorrect", "unlikely", "worst", "least", "if", "unless"}
_ASIDES = {"another", "other", "alternative", "possible", "second", "next", "previous", "original"}
_VERDICTS = {"correct", "final", "best", "right", "so", "therefore", "thus"}
_SECOND_THOUGHTS = {"or", "maybe", "perhaps", "possibly", "also", "could", "might", "actually", "alternatively", "wait"}


def without_thinking(reply: str) -> str | None:
    """What follows a reasoning block; None if the block never ends."""
    if ended := _THOUGHT_ENDS.match(reply):
        reply = reply[ended.end() :]
    return None if _THOUGHT_BEGINS.search(reply) else reply.strip()


class AnswerReader:
    """Reads replies against one label list. `markers` are the numbers or letters that the list was shown with."""

    def __init__(self, labels: Sequence[str], markers: Sequence[str] = ()) -> None:
        self._labels, self._markers = labels, markers
        self._exact = frozenset(labels)

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {fold(label): label for label in self._labels}

    @cached_property
    def _by_marker(self) -> dict[str, str]:
        return {fold(marker): label for marker, label in zip(self._markers, self._labels, strict=False)}

    def find(self, name: str) -> str | None:
        """The label that `name` spells."""
        return name if name in self._exact else self._by_name.get(fold(name))

    def read(self, reply: str, *, cut_off: bool = False, options: Mapping[str, str] | None = None) -> str | None:
        """The label that a reply gives. `options` are a multiple-choice row's texts by letter."""
        whole = _json_field(reply, "label")
        if whole in self._exact and reply.count('"label"') == 1:
            return whole if options is None or whole in options else None
        answer = without_thinking(reply)
        if not answer:
            return None
        found = {self._line(part, options) for part in self._parts(answer, cut_off, options)}
        label = found.pop() if len(found) == 1 else None
        return label if options is None or label in options else None

    def read_several(self, reply: str, *, cut_off: bool = False) -> tuple[str, ...] | None:
        """The labels that a reply lists. If one item is no label, nothing is sure of the rest either."""
        answer = without_thinking(reply)
        if not answer or cut_off:
            return None
        lists = set(_KEYED_LIST.findall(answer) or _LIST.findall(answer))
        if len(lists) > 1:
            return None
        if lists:
            items = list(map(_json_text, _ITEMS.findall(lists.pop())))
        elif self._named(answer, None):
            items = [answer]
        elif fold(answer).strip("().") == "none":
            items = []
        else:
            items = [item for item in re.split(r"[,;\n]", _LIST_KEY.sub("", answer)) if item.strip()]
        found = [self.find(item) or self._named(item, None) for item in items]
        return None if None in found else label_set(filter(None, found))

    def _parts(self, answer: str, cut_off: bool, options: Mapping[str, str] | None) -> list[str]:
        """The pieces of the reply that claim to be the answer. All must name the same label."""
        if self._named(answer, options) and not cut_off:
            return [answer]
        if values := _IN_JSON.findall(answer):
            return [_json_text(alone or listed) for alone, listed in values]
        if cut_off:
            answer = answer.rpartition("\n")[0]
        if keyed := _AFTER_KEY.findall(answer):
            return keyed
        lines = [line for line in answer.splitlines() if line.strip() and not line.startswith("```")]
        named = [line for line in lines if self._named(line, options)]
        return named + self._stated(lines, options) or [" ".join(lines)]

    def _stated(self, lines: list[str], options: Mapping[str, str] | None) -> list[str]:
        """What follows words such as "The correct label is", and any label that a later line offers in its place."""
        stated: list[str] = []
        earlier: set[str] = set()
        for line in map(fold, lines):
            statement = _STATEMENT.search(line)
            label = self._line(statement[1], options) if statement else None
            if statement and label:
                before = line[: statement.start(1)]
                lead = _WORD.findall(_last_sentence(before))
                rivals = earlier.union(self._mentions.findall(before)) - {fold(label)}
                is_firm = not _in_doubt(lead) and _DENIALS.isdisjoint(lead) and _ASIDES.isdisjoint(lead)
                # After talk of other labels, only a verdict settles it.
                if is_firm and (stated or not rivals or _VERDICTS.intersection(lead)):
                    stated.append(statement[1])
                    continue
            if stated and _SECOND_THOUGHTS.intersection(_WORD.findall(line)):
                stated += self._mentions.findall(line)
            earlier.update(self._mentions.findall(line))
        return stated

    def _line(self, line: str, options: Mapping[str, str] | None) -> str | None:
        if label := self._named(line, options):
            return label
        marked, named = self._item(fold(line), options)
        return None if marked and named else self._mentioned(fold(line))

    def _item(self, text: str, options: Mapping[str, str] | None) -> tuple[str | None, str | None]:
        """For a reply such as "3. negative", the label that its marker gives and the label that its words give."""
        item = _ITEM.fullmatch(text)
        marked = item and (self._by_marker.get(item[1]) or (self.find(item[1]) if options else None))
        return (marked, self._lookup(item[2].strip("*\"'."), options)) if item and marked else (None, None)

    def _named(self, text: str, options: Mapping[str, str] | None) -> str | None:
        """Take off one layer of decoration at a time, since a label may itself end in a full stop or a quote."""
        text = fold(text)
        for _ in range(8):
            if label := self._lookup(text, options):
                return label
            marked, named = self._item(text, options)
            if marked and marked == named:
                return marked
            if wrapped := _TAGGED.fullmatch(text) or _WRAPPED.fullmatch(text):
                text = (wrapped[2] or wrapped[wrapped.lastindex or 0]).strip()
            elif text.endswith((".", "!", ",", "\u3002", ")")):
                text = text[:-1].rstrip()
            elif text.startswith(("- ", "* ", "\u2022 ", "# ")):
                text = text[2:]
            else:
                break
        return None

    def _lookup(self, text: str, options: Mapping[str, str] | None) -> str | None:
        same_text = [letter for letter, option in (options or {}).items() if fold(option) == text]
        return (
            self._by_name.get(text)
            or self._by_marker.get(text)
            or (same_text[0] if len(same_text) == 1 else None)
            or self._by_words.get(text.replace("_", " "))
        )

    @cached_property
    def _by_words(self) -> dict[str, str | None]:
        """Labels with underscores read as spaces, where that leaves them distinct."""
        table: dict[str, str | None] = {}
        for name, label in self._by_name.items():
            words = name.replace("_", " ")
            table[words] = None if words in table else label
        return table

    @cached_property
    def _mentions(self) -> re.Pattern[str]:
        names = sorted(self._by_name, key=len, reverse=True)
        return re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, names))})(?![\w-])")

    def _mentioned(self, text: str) -> str | None:
        """The one label that a sentence names, unless the words beside it deny it, doubt it or extend it."""
        mentions = list(self._mentions.finditer(text))
        if len({mention[0] for mention in mentions}) != 1:
            return None
        first = mentions[0]
        before = _WORD.findall(_last_sentence(text[: first.start()]))
        after = _WORD.findall(re.split(r"[.!] | because | since ", text[first.end() :])[0])
        if _in_doubt(before + after) or _DENIALS.intersection(before[-4:]):
            return None
        opens = not before or before[-1] in _BEFORE or before[-1] == ":"
        closes = not after or after[0] in _AFTER or after[0] in ".!,;:(-\u2013\u2014"
        return self._by_name[first[0]] if opens and closes else None


def _last_sentence(text: str) -> str:
    return re.split(r"[.!] ", text)[-1]


def _in_doubt(words: list[str]) -> bool:
    return any(word in _DOUBTS or word.endswith(("n't", "n\u2019t")) for word in words)


def _json_text(value: str) -> str:
    """A JSON value as a label would be spelled. One in Python's notation stays as it is."""
    try:
        return as_text(json.loads(value))
    except ValueError:
        return value


def _json_field(reply: str, name: str) -> str | None:
    try:
        value = json.loads(reply)[name]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return value if isinstance(value, str) else None


def reasoning_in(reply: str) -> str:
    return _json_field(reply, "reasoning") or reply.strip()
