"""Asking the prompt model, and making sense of what even a weak one replies."""

import re
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message

from ...errors import RowError
from ...lms.dspy_private import build_request, response_text
from ...modules.evidence.answers import without_thinking

_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_LEAD_IN = re.compile(
    r"""\A(?:(?:sure|certainly|okay|of\ course)\b[^\n]{0,100}?[!.:]\s*)?
        (?:here(?:\ is|\ are|['\u2019]s)\b[^\n:]{0,120}:\s*)?
        (?:[#*\s]*(?:(?:new|revised|improved|rewritten|updated|reworded|better|final)\ )?
           (?:instructions?|prompt|rule)[*\s]*(?::|\n)[*\s]*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_AFTERWORD = re.compile(
    r"\n\s*\n[#*\s]*(?:this (?:new |revised |rewritten |updated )?(?:instruction|version|prompt)"
    r"|explanation|let me know)\b.*\Z",
    re.IGNORECASE | re.DOTALL,
)
_REFUSAL = re.compile(r"(?:i['\u2019]m|i am) (?:sorry|unable)|i can(?:not|['\u2019]t)\b|as an ai\b", re.IGNORECASE)


class Unusable(RowError):
    """A reply of the prompt model that must not become a candidate."""


def tidy_reply(reply: str, field: str) -> str:
    """The text that was asked for, without the chat around it."""
    text = without_thinking(reply)
    if text is None:
        raise Unusable("unfinished reasoning")
    if inner := re.search(rf"<({field}|instructions?|prompt)>(.*?)</\1>", text, re.DOTALL | re.IGNORECASE):
        text = inner[2]
    elif (fenced := _FENCED.search(text)) and len(fenced[1]) > len(text) / 3:
        text = fenced[1]
    text = _AFTERWORD.sub("", _LEAD_IN.sub("", text.strip())).strip()
    if quoted := re.fullmatch(r'["\u201c]([^"\u201c\u201d]*)["\u201d]', text):
        text = quoted[1].strip()
    if not re.search(r"\w", text):
        raise Unusable("empty")
    if _REFUSAL.match(text):
        raise Unusable("refusal")
    return text


class PlainAdapter(dspy.Adapter):
    """Asks for a signature's one output as the whole reply, so that there is no format to get wrong."""

    def format(self, signature: Any, demos: list[Any], inputs: dict[str, Any]) -> Prompt:
        (wanted,) = signature.output_fields.values()
        blocks = [
            f"{name.replace('_', ' ').capitalize()}:\n{inputs[name]}"
            for name in signature.input_fields
            if inputs.get(name)
        ]
        ask = f"{signature.instructions}\nReply with {wanted.json_schema_extra['desc']} and nothing else."
        return Prompt(messages=(Message.user("\n\n".join([*blocks, ask])),))

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        (name,) = signature.output_fields
        return {name: tidy_reply(completion, name)}

    def __call__(
        self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: dict[str, Any]
    ) -> Any:
        if len(signature.output_fields) > 1 or demos:  # a user's replacement, such as a ChainOfThought
            with dspy.context(adapter=None):
                return dspy.XMLAdapter()(lm, lm_kwargs, signature, demos, inputs)
        response = lm(build_request(lm, self.format(signature, demos, inputs), lm_kwargs))
        if response.finish_reason == "length":
            raise Unusable("cut off")
        return [self.parse(signature, response_text(response) or "")]
