"""OpenAI's Batch API: half the price, answered within a day. Submit, leave, and collect later."""

import functools
import json
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import dspy
from dspy.lm15 import Usage

from ..errors import BudgetError, LabelwrightError, ModelError, RowError, RunFolderError
from ..lms.budget import Budget
from ..lms.cost import Account, Cost, Tally
from ..lms.embedders import EmbedderLike
from ..lms.exporting import usage_in
from ..lms.journal import digest
from ..lms.keys import redact
from ..lms.ledger import Ledger
from ..lms.prices import Price
from ..lms.tracked import endpoint_behind, require_lm
from ..modules.bulk import Predictions, RowLike, distinct_rows
from ..modules.classifier import Classifier
from ..modules.export import Export
from ..modules.loading import load
from ..modules.predictions import failed
from ..modules.saved import files
from ..modules.saved.migrations import upgraded
from ..modules.shortcut import LOCAL
from ..modules.stages import Pending
from ..tasks.atomic import replacing
from .batch_rows import read_rows, write_rows

MAX_REQUESTS, MAX_BYTES = 50_000, 200_000_000
"""OpenAI's limits on one batch."""
MAX_TOKENS = 2_000_000
"""The tokens that an account of a low tier may have in the queue."""

_BYTES_A_TOKEN = 3
_REFUSALS_OF_ONE_ROW = 2
"""After which a row that may be larger than the whole queue fails."""
_FORMAT = 2
_URL = "/v1/chat/completions"
_FINISHED = {"completed", "failed", "expired", "cancelled"}


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _hiding_the_key(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The client's errors pass as they are, unless one holds a key: a ModelError without it then takes its place."""

    @functools.wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except LabelwrightError:
            raise
        except Exception as error:
            chain = "".join(traceback.format_exception(error, limit=0))
            safe = _redact(chain, options.get("client"))
            if safe == chain:
                raise
        raise ModelError(" ".join(safe.split()))

    return guarded


@_hiding_the_key
def submit(
    classifier: Classifier,
    texts: Iterable[RowLike],
    folder: str | os.PathLike[str],
    *,
    client: Any,
    lm: dspy.BaseLM | None = None,
    budget: Budget | None = None,
) -> list[str]:
    """Send the rows in as many batches as the limits need, and return the batches' ids.

    `client` is an `openai.OpenAI`, and `lm` names the model. `folder` keeps what `collect` needs, without the
    texts. Calling this again sends only what an interrupted call had not, and batches that OpenAI refused. With a
    budget, nothing is sent unless the worst case fits.
    """
    lm = require_lm(lm or classifier.lm)
    rows, places = distinct_rows(classifier, texts)
    job = _job_for(folder, classifier, [lm.model, rows, places])
    if job["is_whole"]:
        _advance(folder, job, client, retry_any=True)
        return [part["batch"] for part in job["parts"] if "batch" in part]
    job |= {"format": _FORMAT, "model": lm.model, "places": places, "errors": {}}
    with Ledger(budget, keep_replies=False) as ledger:
        ledger.budget.check_priced(lm)
        requests, pending = _prepared(classifier.export(lm), rows, job["errors"], ledger)
    _check_worst_case(requests.values(), lm, ledger)
    job["embedding"] = [*job.get("embedding", []), *ledger.cost.spent.items()]
    if not job["parts"]:
        Path(folder).mkdir(parents=True, exist_ok=True)
        classifier.save(Path(folder, "classifier.json"))
    write_rows(folder, pending, classifier.labels)
    uploaded: set[str] = set()
    for part in job["parts"]:
        uploaded.update(json.loads(line)["custom_id"] for line in _download(client, part["file"]))
        if "batch" not in part:
            _start(folder, job, part, client, is_new=False)
    unsent = (line for index, line in requests.items() if index not in uploaded)
    for lines in _split(unsent, MAX_TOKENS * _BYTES_A_TOKEN):
        job["parts"].append(_upload(client, lines))
        _write(folder, job)
        _start(folder, job, job["parts"][-1], client, is_new=True)
    _write(folder, job | {"is_whole": True})
    return [part["batch"] for part in job["parts"]]


@_hiding_the_key
def collect(
    folder: str | os.PathLike[str], *, client: Any, lm: dspy.BaseLM | None = None, embedder: EmbedderLike = None
) -> Predictions | None:
    """The predictions in the order submitted, or None while a batch is still running.

    Batches that found OpenAI's queue full are sent again from here, one at a time, so call it until it returns.
    A row that failed or expired has an `error`; submit those again under another folder. `embedder` is as in `load`.
    """
    job, lm = _read(folder), require_lm(lm)
    if not job["is_whole"]:
        raise RunFolderError(f"submitting {folder} was interrupted; call submit again to send the rest")
    if lm.model != job["model"]:
        raise RunFolderError(f"{folder} was submitted to {job['model']}; pass that model as lm=")
    if (batches := _advance(folder, job, client, retry_any=False)) is None:
        return None
    classifier = load(Path(folder, "classifier.json"), embedder=embedder)
    export, pending = classifier.export(lm), dict(read_rows(folder, classifier.labels))
    answers = {index: failed(error) for index, error in job["errors"].items()}
    spent = listed = Tally()
    for line in _results(client, batches):
        index, body = line["custom_id"], (line.get("response") or {}).get("body") or {}
        if error := line.get("error") or body.get("error"):
            answers[index] = failed(_redact(str(error.get("message") or error.get("code")), client))
            continue
        answers[index] = export.decide(
            body, pending.get(index) or export.without_row(job.get("options", {}).get(index))
        )
        usage = usage_in(body)
        spent = spent.plus(Tally.of(usage, _half_price(lm)))
        listed = listed.plus(Tally.of(Usage(usage.input_tokens, usage.output_tokens), endpoint_behind(lm).price))
    for index, each in pending.items():
        if each.route.known:
            answers[index] = export.decide(None, each)
            # It is too late to ask the model instead.
            if answers[index].answered_by == LOCAL and classifier.monitor.has_drifted:
                answers[index].needs_review = True
    causes = _redact("; ".join(_cause(batch) for batch in batches if batch.status != "completed"), client)
    if batches and all(batch.status == "failed" for batch in batches):
        raise ModelError(f"OpenAI refused the job: {causes}")
    missing = failed(causes or "the batch returned nothing for this row")
    predictions = Predictions.of(answers.get(str(place), missing) for place in job["places"])
    account = Account(lm.model, "batch", 0)
    predictions.cost = Cost({account: spent}, {account: listed})
    for key, tally in job.get("embedding", []):
        embedding = {Account(*key): Tally(*tally)}
        predictions.cost = predictions.cost.plus(Cost(embedding, embedding))
    return predictions


def _advance(folder: str | os.PathLike[str], job: dict[str, Any], client: Any, *, retry_any: bool) -> list[Any] | None:
    """The job's batches if all have ended. Otherwise None, after starting the next part if the queue is free.

    A batch that was refused cost nothing. It waits for its turn if the queue was full, or with `retry_any`.
    """
    batches = []
    for part in [part for part in job["parts"] if "batch" in part]:
        batch = client.batches.retrieve(part["batch"])
        queue_tokens = _queue_limit(batch)
        if (queue_tokens and not part.get("is_given_up")) or (retry_any and batch.status == "failed"):
            place = job["parts"].index(part)
            job["parts"][place : place + 1] = _requeued(part, queue_tokens, client)
            _write(folder, job)
        else:
            batches.append(batch)
    if any(batch.status not in _FINISHED for batch in batches):
        return None
    if waiting := [part for part in job["parts"] if "batch" not in part]:
        _start(folder, job, waiting[0], client, is_new=False)
        return None
    return batches


def _queue_limit(batch: Any) -> int | None:
    """The account's limit on enqueued tokens, if the batch was refused for it."""
    for error in _errors(batch):
        if batch.status == "failed" and error.code == "token_limit_exceeded":
            stated = re.search(r"Limit: (\d[\d,]*)", error.message or "")
            return int(stated[1].replace(",", "")) if stated else MAX_TOKENS
    return None


def _requeued(part: dict[str, Any], queue_tokens: int | None, client: Any) -> list[dict[str, Any]]:
    """The parts that take a refused one's place, each small enough for the queue."""
    refused = [*part.get("refused", []), part["batch"]]
    if queue_tokens:
        # After a second refusal the usual bytes a token are in doubt, and no token is less than a byte.
        size = queue_tokens * (_BYTES_A_TOKEN if len(refused) == 1 else 1)
        pieces = list(_split(_download(client, part["file"]), size))
        if len(pieces) > 1:
            return [_upload(client, lines) for lines in pieces]
        if len(pieces[0][0]) > size and len(refused) > _REFUSALS_OF_ONE_ROW:
            return [part | {"is_given_up": True}]
    return [{"file": part["file"], "refused": refused}]


def _start(
    folder: str | os.PathLike[str], job: dict[str, Any], part: dict[str, Any], client: Any, *, is_new: bool
) -> None:
    # A kill may have come between creating the batch and writing its id down.
    known = () if is_new else client.batches.list()
    earlier = (each for each in known if each.input_file_id == part["file"] and each.id not in part.get("refused", []))
    settings = {"input_file_id": part["file"], "endpoint": _URL, "completion_window": "24h"}
    part["batch"] = (next(earlier, None) or client.with_options(max_retries=0).batches.create(**settings)).id
    _write(folder, job)


def _upload(client: Any, lines: list[bytes]) -> dict[str, Any]:
    return {"file": client.files.create(file=("requests.jsonl", b"".join(lines)), purpose="batch").id}


def _download(client: Any, file: str) -> list[bytes]:
    return [line for line in client.files.content(file).content.splitlines(keepends=True) if line.strip()]


def _job_for(folder: str | os.PathLike[str], classifier: Classifier, facts: list[Any]) -> dict[str, Any]:
    """The folder's job if it is this one, or else a new one. `facts` are its model and its rows."""
    if not Path(folder, "job.json").exists():
        return {"id": digest([classifier.dump_state(), *facts]), "parts": [], "is_whole": False}
    job = _read(folder)
    with files.reading(Path(folder, "classifier.json")) as state:
        is_same = job["id"] == digest([state, *facts]) and digest(upgraded(state)) == digest(classifier.dump_state())
    if not is_same:
        raise RunFolderError(f"{folder} holds a batch job for other rows, another classifier or another model")
    return job


def _prepared(
    export: Export, rows: list[Mapping[str, Any]], errors: dict[str, str], ledger: Ledger
) -> tuple[dict[str, bytes], dict[str, Pending]]:
    """By row: its line of the batch file, and what its reply will be decided with. A bad row goes to `errors`."""
    requests, pending = {}, {}
    for index, row in enumerate(rows):
        try:
            body, pending[str(index)] = export.prepare(row, ledger)
        except RowError as error:
            errors[str(index)] = str(error)
            continue
        if not pending[str(index)].route.known:
            body.update(body.pop("extra_body", {}))
            request = {"custom_id": str(index), "method": "POST", "url": _URL, "body": body}
            requests[str(index)] = json.dumps(request, ensure_ascii=False).encode() + b"\n"
    return requests, pending


def _check_worst_case(lines: Iterable[bytes], lm: dspy.BaseLM, ledger: Ledger) -> None:
    if not ledger.budget.caps:
        return
    worst, price = ledger.cost.total, _half_price(lm)
    for line in lines:
        body = json.loads(line)["body"]
        limit = body.get("max_completion_tokens") or body["max_tokens"]
        usage = Usage(input_tokens=len(line), output_tokens=limit, cache_write_tokens=len(line))
        worst = worst.plus(Tally.of(usage, price))
    if cap := ledger.budget.exceeded_by(worst):
        raise BudgetError(f"these rows could cost more than the budget ({cap}); nothing was sent")


def _split(lines: Iterable[bytes], most_bytes: int) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size = 0
    for line in lines:
        if part and (len(part) == MAX_REQUESTS or size + len(line) > min(most_bytes, MAX_BYTES)):
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    if part:
        yield part


def _results(client: Any, batches: list[Any]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for file in filter(None, [batch.output_file_id, batch.error_file_id]):
            yield from map(json.loads, _download(client, file))


def _errors(batch: Any) -> list[Any]:
    return (batch.errors.data if batch.errors else None) or []


def _redact(text: str, client: Any) -> str:
    return redact(text, [str(getattr(client, "api_key", ""))])


def _cause(batch: Any) -> str:
    details = [error.message for error in _errors(batch)]
    return ": ".join([f"batch {batch.id} {batch.status}", *details[:1]])


def _half_price(lm: dspy.BaseLM) -> Price | None:
    price = endpoint_behind(lm).price
    return price and Price(*(rate and rate / 2 for rate in vars(price).values()))


def _read(folder: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        job: dict[str, Any] = json.loads(Path(folder, "job.json").read_bytes())
    except (OSError, ValueError) as error:
        raise RunFolderError(f"{folder} holds no readable batch job: {error}") from None
    if job["format"] > _FORMAT:
        raise RunFolderError(f"{folder} was written by a newer labelwright; upgrade to use it")
    return job


def _write(folder: str | os.PathLike[str], job: dict[str, Any]) -> None:
    with replacing(Path(folder, "job.json")) as draft:
        draft.write_text(json.dumps(job))
