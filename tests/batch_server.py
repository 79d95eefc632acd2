"""OpenAI's Batch API on the scripted server."""

import json
import math
from email import message_from_bytes

from server import Handler, count_tokens


def batch_server(serve, script):
    server = serve(script, handler=BatchHandler)
    server.files, server.batches, server.fail_at = {}, [], None
    return server


class BatchHandler(Handler):
    """The Files and Batches endpoints, as OpenAI's guide describes them. It was not checked against the service."""

    def do_POST(self):
        if self.path not in ("/v1/files", "/v1/batches"):
            return super().do_POST()
        data, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/v1/files":
            form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + data)
            parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
            assert parts["purpose"].get_payload() == "batch"
            return self.send(json.dumps({"id": store(server, parts["file"].get_payload(decode=True))}).encode())
        batch = {**json.loads(data), "id": f"batch_{len(server.batches)}", "status": "in_progress"}
        assert (batch["completion_window"], batch["endpoint"]) == ("24h", "/v1/chat/completions")
        running = [each for each in server.batches if each["status"] == "in_progress"]
        if sum(_tokens(server, each) for each in [*running, batch]) > getattr(server, "queue_tokens", math.inf):
            message = f"Enqueued token limit reached for this model. Limit: {server.queue_tokens:,} enqueued tokens."
            batch |= {"status": "failed", "errors": {"data": [{"code": "token_limit_exceeded", "message": message}]}}
        server.batches.append(batch)
        self.send(json.dumps(batch).encode(), 500 if len(server.batches) == server.fail_at else 200)

    def do_GET(self):
        _, _, kind, *rest = self.path.partition("?")[0].split("/")
        if kind == "files":
            return self.send(self.server.files[rest[0]])
        batches = self.server.batches
        self.send(json.dumps(batches[int(rest[0][6:])] if rest else {"data": batches, "has_more": False}).encode())


def _tokens(server, batch):
    lines = server.files[batch["input_file_id"]].splitlines()
    return sum(count_tokens(json.dumps(json.loads(line)["body"]["messages"])) for line in lines)


def store(server, data):
    server.files[name := f"file-{len(server.files)}"] = data
    return name


def finish(server, batch, answered=None):
    """Answer a batch in reverse order. After `answered` lines, it expires."""
    good, bad = [], []
    for number, line in enumerate(map(json.loads, server.files[batch["input_file_id"]].splitlines())):
        if answered is not None and number >= answered:
            bad.append(
                {
                    "custom_id": line["custom_id"],
                    "response": None,
                    "error": {"code": "batch_expired", "message": "expired"},
                }
            )
            continue
        status, body = server.complete(line["body"])
        result = {
            "custom_id": line["custom_id"],
            "response": {"status_code": status.status, "body": body},
            "error": None,
        }
        (good if status.status == 200 else bad).append(result)
    for key, lines in [("output_file_id", good), ("error_file_id", bad)]:
        batch[key] = store(server, "\n".join(map(json.dumps, lines[::-1])).encode()) if lines else None
    batch["status"] = "completed" if answered is None else "expired"
