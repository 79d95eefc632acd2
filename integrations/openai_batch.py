"""OpenAI's Batch API: half the price, answered within a day. Submit, leave, and collect later."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import dspy
from dspy.lm15 import Usage

from ..errors import BudgetError, ModelError, RowError, RunFolderError
from ..lms.budget import Budget, check_budget
from ..lms.cost import Account, Cost, Tally
from ..lms.journal import digest
from ..lms.prices import Price
from ..lms.tracked import endpoint_behind, require_lm
from ..modules.bulk import Inputs, Predictions, distinct_rows
from ..modules.classifier import Classifier
from ..modules.loading import load
from ..modules.predictions import failed
from ..tasks.atomic import replacing
from ..tasks.inputs import lettered

MAX_REQUESTS, MAX_BYTES = 50_000, 200_000_000
"""OpenAI's limits on one batch."""

_FORMAT = 1
_URL = "/v1/chat/completions"
_FINISHED = {"completed", "failed", "expired", "cancelled"}


def submit(
    classifier: Classifier,
    texts: Iterable[Inputs],
    folder: str | os.PathLike[str],
    *,
    client: Any,
    lm: dspy.BaseLM | None = None,
    budget: Budget | None = None,
) -> list[str]:
    """Send the rows in as many batches as the limits need, and return the batches' ids.

    `client` is an `openai.OpenAI`, and `lm` names the model. `folder` keeps what `collect` needs, without the
    texts. Calling this again sends only what an interrupted call had not. With a budget, nothing is sent unless the
    worst case fits.
    """
    lm = require_lm(lm or classifier.lm)
    rows, places = distinct_rows(texts)
    export, job_id = classifier.export(lm), digest([classifier.dump_state(), lm.model, rows, places])
    if budget is not None:
        check_budget(budget).check_priced(lm)
        worst = Tally()
        for line in _lines(export, rows, {}):
            body = json.loads(line)["body"]
            usage = Usage(input_tokens=len(line), output_tokens=body.get("max_completion_tokens") or body["max_tokens"])
            worst = worst.plus(Tally.of(usage, _half_price(lm)))
        if cap := budget.exceeded_by(worst):
            raise BudgetError(f"these rows could cost more than the budget ({cap}); nothing was sent")
    Path(folder).mkdir(parents=True, exist_ok=True)
    fresh: dict[str, Any] = {"format": _FORMAT, "id": job_id, "parts": []}
    job = _read(folder) if Path(folder, "job.json").exists() else fresh
    if job["id"] != job_id:
        raise RunFolderError(f"{folder} holds a batch job for other rows, another classifier or another model")
    classifier.save(Path(folder, "classifier.json"))
    options = {index: lettered(row["options"]) for index, row in enumerate(rows) if row.get("options") is not None}
    job |= {"model": lm.model, "places": places, "options": options, "errors": {}, "is_whole": False}
    for number, lines in enumerate(_split(_lines(export, rows, job["errors"]))):
        if is_new := number == len(job["parts"]):
            upload = client.files.create(file=("requests.jsonl", b"".join(lines)), purpose="batch")
            job["parts"].append({"file": upload.id})
            _write(folder, job)
        part = job["parts"][number]
        if "batch" not in part:
            # A kill may have come between creating the batch and writing its id down.
            earlier = (
                () if is_new else (batch for batch in client.batches.list() if batch.input_file_id == part["file"])
            )
            settings = {"input_file_id": part["file"], "endpoint": _URL, "completion_window": "24h"}
            part["batch"] = (
                next(iter(earlier), None) or client.with_options(max_retries=0).batches.create(**settings)
            ).id
            _write(folder, job)
    _write(folder, job | {"is_whole": True})
    return [part["batch"] for part in job["parts"]]


def collect(folder: str | os.PathLike[str], *, client: Any, lm: dspy.BaseLM | None = None) -> Predictions | None:
    """The predictions in the order submitted, or None while a batch is still running.

    A row that failed or expired has an `error`; submit those again under another folder.
    """
    job, lm = _read(folder), require_lm(lm)
    if not job["is_whole"]:
        raise RunFolderError(f"submitting {folder} was interrupted; call submit again to send the rest")
    if lm.model != job["model"]:
        raise RunFolderError(f"{folder} was submitted to {job['model']}; pass that model as lm=")
    batches = [client.batches.retrieve(part["batch"]) for part in job["parts"]]
    if any(batch.status not in _FINISHED for batch in batches):
        return None
    export = load(Path(folder, "classifier.json")).export(lm)
    answers = {index: failed(error) for index, error in job["errors"].items()}
    spent = listed = Tally()
    for line in _results(client, batches):
        index, body = line["custom_id"], (line.get("response") or {}).get("body") or {}
        if error := line.get("error") or body.get("error"):
            answers[index] = failed(error.get("message") or error.get("code"))
            continue
        answers[index] = export.read(body, options=job["options"].get(index))
        usage = Usage(input_tokens=body["usage"]["prompt_tokens"], output_tokens=body["usage"]["completion_tokens"])
        spent = spent.plus(Tally.of(usage, _half_price(lm)))
        listed = listed.plus(Tally.of(usage, endpoint_behind(lm).price))
    causes = "; ".join(_cause(batch) for batch in batches if batch.status != "completed")
    if batches and all(batch.status == "failed" for batch in batches):
        raise ModelError(f"OpenAI refused the job: {causes}")
    missing = failed(causes or "the batch returned nothing for this row")
    predictions = Predictions(dspy.Prediction(**answers.get(str(place), missing)) for place in job["places"])
    account = Account(lm.model, "batch", 0)
    predictions.cost = Cost({account: spent}, {account: listed})
    return predictions


def _lines(export: Any, rows: list[Mapping[str, Any]], errors: dict[str, str]) -> Iterator[bytes]:
    for index, row in enumerate(rows):
        try:
            request = {"custom_id": str(index), "method": "POST", "url": _URL, "body": export.request(**row)}
        except RowError as error:
            errors[str(index)] = str(error)
        else:
            yield json.dumps(request, ensure_ascii=False).encode() + b"\n"


def _split(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size = 0
    for line in lines:
        if part and (len(part) == MAX_REQUESTS or size + len(line) > MAX_BYTES):
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    if part:
        yield part


def _results(client: Any, batches: list[Any]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        for file in filter(None, [batch.output_file_id, batch.error_file_id]):
            yield from map(json.loads, filter(None, client.files.content(file).content.splitlines()))


def _cause(batch: Any) -> str:
    details = [error.message for error in (batch.errors.data if batch.errors else None) or []]
    return ": ".join([f"batch {batch.id} {batch.status}", *details[:1]])


def _half_price(lm: dspy.BaseLM) -> Price | None:
    price = endpoint_behind(lm).price
    return price and replace(price, input=price.input / 2, output=price.output / 2)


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
