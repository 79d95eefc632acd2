"""OpenAI's Batch API, and exported requests."""

import json
import traceback

import openai
import pytest
from batch_server import batch_server, finish
from luna import Luna
from server import Error, Reply
from world import LABELS

from labelwright import Budget, Classifier
from labelwright.errors import BudgetError, ModelError, RunFolderError
from labelwright.integrations import openai_batch


def first_word(seen):
    return Error(400, "too long") if "long" in seen.row else seen.row.split()[0]


@pytest.fixture
def batch_api(serve, monkeypatch):
    server = batch_server(serve, first_word)
    monkeypatch.setattr(openai_batch, "MAX_REQUESTS", 3)
    return server, {"client": openai.OpenAI(base_url=server.url, api_key="k"), "lm": server.lm()}


def wait_for(server, folder, how):
    for _ in range(50):
        if (predictions := openai_batch.collect(folder, **how)) is not None:
            return predictions
        for batch in server.batches:
            if batch["status"] == "in_progress":
                finish(server, batch)
    raise AssertionError("the job never ends")


def test_batches_are_split_and_collected_in_order(batch_api, program, tmp_path):
    server, how = batch_api
    texts = ["food private", "boat 1", "long", "food private", "", "hike 2", "museum 3", "boat 4"]
    assert openai_batch.submit(program, texts, tmp_path, **how) == ["batch_0", "batch_1"]
    finish(server, server.batches[0])
    assert openai_batch.collect(tmp_path, **how) is None
    finish(server, server.batches[1], answered=2)
    predictions = openai_batch.collect(tmp_path, **how)
    assert [each.label for each in predictions] == ["food", "boat", None, "food", None, "hike", "museum", None]
    assert (predictions[2].error, predictions[7].error) == ("too long", "expired") and "no text" in predictions[4].error
    assert (
        predictions.cost.usd == pytest.approx(server.usd / 2) and "private" not in (tmp_path / "job.json").read_text()
    )


def test_batches_are_split_by_size_too(batch_api, program, tmp_path, monkeypatch):
    monkeypatch.setattr(openai_batch, "MAX_BYTES", 1500)
    assert len(openai_batch.submit(program, ["a", "b", "c" * 500], tmp_path, **batch_api[1])) == 2
    assert max(map(len, batch_api[0].files.values())) <= 1500


def test_an_interrupted_submission_pays_for_nothing_twice(batch_api, program, tmp_path):
    (server, how), texts = batch_api, [f"food {number}" for number in range(8)]
    server.fail_at = 2
    with pytest.raises(openai.InternalServerError):
        openai_batch.submit(program, texts, tmp_path, **how)
    with pytest.raises(RunFolderError, match="interrupted"):
        openai_batch.collect(tmp_path, **how)
    assert len(openai_batch.submit(program, texts, tmp_path, **how)) == len(server.batches) == 3
    with pytest.raises(RunFolderError, match="other rows"):
        openai_batch.submit(program, texts[1:], tmp_path, **how)
    with pytest.raises(BudgetError, match="nothing was sent"):
        openai_batch.submit(program, texts, tmp_path / "capped", budget=Budget(calls=7), **how)
    assert len(server.batches) == 3


@pytest.mark.parametrize(("part_tokens", "queue_tokens"), [(1500, 500), (10**6, 300)])
def test_a_job_larger_than_the_queue_goes_in_turn(part_tokens, queue_tokens, batch_api, program, tmp_path, monkeypatch):
    monkeypatch.setattr(openai_batch, "MAX_REQUESTS", 1000)
    monkeypatch.setattr(openai_batch, "MAX_TOKENS", part_tokens)
    (server, how), labels = batch_api, LABELS * 6
    server.queue_tokens = queue_tokens
    ids = openai_batch.submit(program, [f"{label} {at}" for at, label in enumerate(labels)], tmp_path, **how)
    assert (len(ids) > 1) == (part_tokens == 1500) and any(each["status"] == "failed" for each in server.batches)
    assert [each.label for each in wait_for(server, tmp_path, how)] == labels and server.calls == len(labels)


def test_a_refused_job_is_sent_anew_by_submit(batch_api, program, tmp_path):
    server, how = batch_api
    (first,) = openai_batch.submit(program, ["food"], tmp_path, **how)
    server.batches[0] |= {"status": "failed", "errors": {"data": [{"code": "x", "message": "no access"}]}}
    with pytest.raises(ModelError, match="no access"):
        openai_batch.collect(tmp_path, **how)
    assert openai_batch.submit(program, ["food"], tmp_path, **how) != [first]
    assert wait_for(server, tmp_path, how)[0].label == "food"


def test_a_folder_of_format_1_is_collected(batch_api, program, tmp_path):
    server, how = batch_api
    openai_batch.submit(program, ["food", "hike"], tmp_path, **how)
    job = {"format": 1, "id": "x", "parts": [{"file": "file-0", "batch": "batch_0"}], "model": how["lm"].model}
    job |= {"places": [1, 0, 2], "options": {}, "errors": {"2": "blank"}, "is_whole": True}
    (tmp_path / "job.json").write_text(json.dumps(job))
    assert [each.label or each.error for each in wait_for(server, tmp_path, how)] == ["hike", "food", "blank"]


@pytest.mark.parametrize(("model", "reasons"), [("gpt-6-luna", False), ("gpt-6-astra", True)])
def test_a_model_that_reasons_answers_a_batch_with_no_live_call(model, reasons, batch_api, tmp_path):
    server, how = batch_api
    server.script, how["lm"] = Luna(), server.lm(f"openai/{model}")
    openai_batch.submit(Classifier(LABELS, probabilities=True), ["We sail"], tmp_path, **how)
    (answer,) = wait_for(server, tmp_path, how)
    assert answer.label == "boat" and bool(server.reasoning_tokens) == reasons == (answer.confidence is None)
    assert not server.script.stored


def test_a_batch_bills_cache_reads_and_writes(batch_api, tmp_path):
    server, how = batch_api
    server.script, how["lm"] = Luna(), server.lm("openai/gpt-6-luna")
    openai_batch.submit(Classifier(LABELS, "Be careful. " * 500), ["a", "b", "c"], tmp_path, **how)
    cost, luna = wait_for(server, tmp_path, how).cost, server.script
    assert luna.read == 2 * luna.written > 0 and cost.usd == pytest.approx(luna.usd(server) / 2)


def test_an_export_works_with_the_openai_client(serve):
    server = serve(Luna())
    export = Classifier(LABELS, "Be careful. " * 500, probabilities=True).export(server.lm("openai/gpt-6-luna"))
    completion = openai.OpenAI(base_url=server.url, api_key="k").chat.completions.create(**export.request("We sail"))
    assert export.read(completion).confidence == pytest.approx(0.7) and server.script.written


def test_an_export_reads_replies_that_went_wrong(server, program):
    def read(reply):
        server.script = lambda seen: reply
        return program.export().read(server.complete(program.export().request("x"))[1])

    def lose_a_logprob(body):
        body["choices"][0]["logprobs"]["content"][4]["logprob"] = None

    assert "cut off" in read(Reply("boat", reasoning=900)).error
    assert read(Error(500, "trouble")).error == "trouble"
    assert read(Reply("", edit=lambda body: body["choices"][0].update(error={"message": "lost"}))).error == "lost"
    answer = read(Reply('{"label": "boat"}', chances={"boat": 0.9}, edit=lose_a_logprob))
    assert (answer.label, answer.confidence) == ("boat", None)


def test_the_clients_key_is_never_shown(batch_api, program, tmp_path):
    (server, how), key = batch_api, "sk-batch-0123456789"
    how["client"] = openai.OpenAI(base_url=server.url, api_key=f"{key}\r", max_retries=0)
    with pytest.raises(ModelError) as raised:
        openai_batch.submit(program, ["food"], tmp_path / "bad", **how)
    assert key not in "".join(traceback.format_exception(raised.value)) and raised.value.__context__ is None
    how["client"] = openai.OpenAI(base_url=server.url, api_key=key)
    server.script = lambda seen: Error(400, f"{key} may not")
    openai_batch.submit(program, ["food"], tmp_path / "echo", **how)
    assert wait_for(server, tmp_path / "echo", how)[0].error == "(key) may not"
