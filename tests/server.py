"""A scripted OpenAI-compatible server on loopback. It counts what it serves, and misbehaves on request."""

import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

import dspy


@dataclass
class Seen:
    """One request, whichever API it came through."""

    body: dict
    text: str
    schema: dict | None
    limit: int | None
    alternatives: int | None
    at: float = field(default_factory=time.monotonic)

    @property
    def row(self):
        """The text to classify, or None if this is not one of the classifier's own requests."""
        found = re.findall(r'^(?:Text|Question|description): (".*")$', self.text, re.MULTILINE)
        return json.loads(found[-1]) if found and '{"' in self.text and self.asks_for_labels else None

    @property
    def asks_for_labels(self):
        return '"label": "..."' in self.text or '"labels": [...]' in self.text

    @property
    def head(self):
        return self.text.rpartition("\n\n")[0]


@dataclass
class Reply:
    text: str
    finish: str = "stop"
    usage: bool = True
    cached: int = 0
    chances: dict | None = None
    """The probability of each label, to be reported as the alternatives of the label's one token."""
    reasoning: int = 0
    """Hidden tokens. They are billed as output, and use up the reply limit first."""
    cache_writes: int = 0
    edit: Callable[[dict], object] | None = None
    """Changes the response body in place."""


@dataclass
class Error:
    status: int
    message: str = "trouble"
    code: str | None = None
    headers: dict = field(default_factory=dict)


DROP, STALL = "drop the connection", "stall"


def count_tokens(text):
    return len(text.encode()) // 4 + 1


class Server(ThreadingHTTPServer):
    """`script(seen)` returns a string, a Reply or an Error. `fault(seen)` comes first, and may also DROP or STALL."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, script, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.script, self.fault = script, lambda seen: None
        self.delay, self.stall_seconds, self.keep = 0.0, 1.0, True
        self.seen, self.keys = [], set()
        self.calls = self.input_tokens = self.output_tokens = self.in_flight = self.most_in_flight = 0
        self.reasoning_tokens = 0
        self.connections = Counter()
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def lm(self, model="openai/gpt-4o-mini", **options):
        return dspy.LM(model, **{"api_base": self.url, "api_key": "sk-secret-key", "cache": False, **options})

    @property
    def tokens(self):
        return self.input_tokens + self.output_tokens

    @property
    def usd(self):
        """At gpt-4o-mini's prices."""
        return (self.input_tokens * 0.15 + self.output_tokens * 0.6) / 1e6

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def complete(self, body):
        """A request's status and response body, or None to drop the connection."""
        seen = _parse(body)
        with self.lock:
            self.calls += 1
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self.seen += [seen] * self.keep
            fault = self.fault(seen)
        try:
            if wait := self.stall_seconds if fault is STALL else self.delay:
                time.sleep(wait)
            reply = fault if isinstance(fault, Reply | Error) else self.script(seen)
            if isinstance(reply, Error):
                return reply, {"error": {"message": reply.message, "type": "error", "code": reply.code}}
            result = self._bill(seen, Reply(reply) if isinstance(reply, str) else reply)
            return None if fault in (DROP, STALL) else (Error(200), result)
        finally:
            with self.lock:
                self.in_flight -= 1

    def _bill(self, seen, reply):
        read, written = count_tokens(seen.text), count_tokens(reply.text) + reply.reasoning
        if seen.limit and written > seen.limit:
            hidden, written = min(reply.reasoning, seen.limit), seen.limit
            text = reply.text[: (written - hidden) * 4]
            reply = replace(reply, text=text, finish="length", chances=None, reasoning=hidden)
        with self.lock:
            self.input_tokens += read
            self.output_tokens += written
            self.reasoning_tokens += reply.reasoning
        body = (_responses_body if "input" in seen.body else _chat_body)(seen, reply, read, written)
        if reply.edit:
            reply.edit(body)
        return body


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        self.server.keys.add(self.headers["Authorization"])
        self.server.connections[self.client_address] += 1
        outcome = self.server.complete(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if outcome is None:
            self.close_connection = True
        else:
            self.send(json.dumps(outcome[1]).encode(), outcome[0].status, outcome[0].headers)

    def send(self, data, status=200, headers=None):
        self.send_response_only(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _parse(body):
    contents = [body["instructions"]] if body.get("instructions") else []
    contents += [message["content"] for message in body.get("messages") or body["input"]]
    text = "\n\n".join(each if isinstance(each, str) else "".join(part["text"] for part in each) for each in contents)
    schema = (body.get("response_format") or {}).get("json_schema") or (body.get("text") or {}).get("format")
    limit = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
    wants_logprobs = body.get("logprobs") or body.get("include")
    alternatives = body.get("top_logprobs", 0) if wants_logprobs else None
    return Seen(body, text, schema and schema.get("schema"), limit, alternatives)


def _logprobs(seen, reply):
    if seen.alternatives is None or not reply.chances:
        return []
    answer = json.loads(reply.text)
    ranked = sorted(reply.chances.items(), key=lambda item: -item[1])[: seen.alternatives]
    top = [{"token": name, "logprob": log(chance)} for name, chance in ranked]
    if "labels" in answer:
        tokens = [('{"labels": [', 0, [{"token": '{"labels": [', "logprob": 0}])]
        for place, label in enumerate(answer["labels"]):
            tokens += [(', "' if place else '"', 0, []), (label, log(reply.chances[label]), top), ('"', 0, [])]
        tokens.append(("]}", 0, []))
    else:
        tokens = [('{"', 0, []), ("label", 0, []), ('":', 0, []), (' "', 0, [])]
        tokens += [(answer["label"], log(reply.chances[answer["label"]]), top), ('"}', 0, [])]
    return [{"token": token, "logprob": logprob, "top_logprobs": top} for token, logprob, top in tokens]


def _chat_body(seen, reply, read, written):
    choice = {"index": 0, "message": {"role": "assistant", "content": reply.text}, "finish_reason": reply.finish}
    if logprobs := _logprobs(seen, reply):
        choice["logprobs"] = {"content": logprobs}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    usage["prompt_tokens_details"] = {"cached_tokens": reply.cached, "cache_write_tokens": reply.cache_writes}
    usage["completion_tokens_details"] = {"reasoning_tokens": reply.reasoning}
    body = {"id": "c", "object": "chat.completion", "created": 0, "model": seen.body["model"], "choices": [choice]}
    return body | ({"usage": usage} if reply.usage else {})


def _responses_body(seen, reply, read, written):
    content = {"type": "output_text", "text": reply.text, "logprobs": _logprobs(seen, reply)}
    body = {"id": "r", "model": seen.body["model"], "status": "completed" if reply.finish == "stop" else "incomplete"}
    body["output"] = [{"type": "message", "role": "assistant", "content": [content]}]
    if reply.finish != "stop":
        body["incomplete_details"] = {"reason": "max_output_tokens" if reply.finish == "length" else reply.finish}
    usage = {"input_tokens": read, "output_tokens": written}
    usage["input_tokens_details"] = {"cached_tokens": reply.cached, "cache_write_tokens": reply.cache_writes}
    usage["output_tokens_details"] = {"reasoning_tokens": reply.reasoning}
    return body | ({"usage": usage} if reply.usage else {})
