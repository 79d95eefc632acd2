"""A script that behaves as OpenAI documents gpt-6-luna, on both APIs. It was not checked against the service."""

import json
import threading
from dataclasses import replace

from server import Error, Reply, count_tokens
from world import World

_REASONING_TOKENS, _SMALLEST_CACHED = 300, 1024


def effort_in(body):
    return body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")


class Luna:
    """Reasons unless told not to ("astra" always does), keeps requests, and bills for writing to its cache."""

    def __init__(self, script=None):
        self._script, self._cache, self._lock = script or World(vary=False), set(), threading.Lock()
        self.stored, self.rejected = [], []
        self.read = self.written = 0

    def __call__(self, seen):
        reasons = effort_in(seen.body) != "none"
        if problem := self._problem(seen, reasons):
            self.rejected.append(problem)
            return Error(400, problem)
        if seen.body.get("store") is not False:
            self.stored.append(seen.text)
        reply = self._script(seen)
        reply = Reply(reply) if isinstance(reply, str) else reply
        return replace(reply, reasoning=_REASONING_TOKENS if reasons else 0, **self._use_cache(seen))

    def usd(self, server):
        plain = server.input_tokens - self.read - self.written
        return (plain * 0.10 + self.read * 0.01 + self.written * 0.125 + server.output_tokens * 0.50) / 1e6

    def _problem(self, seen, reasons):
        if "max_tokens" in seen.body:
            return "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        if not reasons and "astra" in seen.body["model"]:
            return "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
        if reasons and seen.body.get("temperature", 1) != 1:
            return "Unsupported parameter: 'temperature' is not supported with this model."
        if reasons and seen.alternatives is not None:
            return "logprobs are not supported with reasoning models."
        if (seen.alternatives or 0) > 5:
            return "Invalid value for 'top_logprobs': must be less than or equal to 5."
        return None

    def _use_cache(self, seen):
        """A prefix is the schema and the text up to a mark. Unless the mode is explicit, the end is marked too."""
        text, prefixes = "", []
        for message in seen.body.get("messages") or seen.body["input"]:
            content = message["content"]
            for block in [{"text": content}] if isinstance(content, str) else content:
                text += block["text"]
                if "prompt_cache_breakpoint" in block:
                    prefixes.append(text)
        if seen.body.get("prompt_cache_options") != {"mode": "explicit"}:
            prefixes.append(text)
        sizes = {(json.dumps(seen.schema), each): count_tokens(each) for each in prefixes}
        sizes = {prefix: size for prefix, size in sizes.items() if size >= _SMALLEST_CACHED}
        with self._lock:
            read = max((size for prefix, size in sizes.items() if prefix in self._cache), default=0)
            written = max(sizes.values(), default=0) - read
            self._cache.update(sizes)
            self.read, self.written = self.read + read, self.written + written
        return {"cached": read, "cache_writes": written}
