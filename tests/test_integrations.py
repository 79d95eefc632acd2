import numpy as np
import openai
import pandas as pd
import pytest
from batch_server import BatchHandler, finish
from server import Error
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from world import LABELS, rows

from labelwright import Budget
from labelwright.errors import BudgetError, RowError, RunFolderError
from labelwright.integrations import openai_batch
from labelwright.integrations.sklearn import PromptClassifier
from labelwright.optimizers import APE

X, Y = [row.text for row in rows()], [row.label for row in rows()]


def test_scikit_learn(server):
    model = clone(PromptClassifier(APE(depth=3), lm=server.lm())).fit(pd.DataFrame({"text": X}), Y)
    chances = model.predict_proba(X)
    assert list(model.classes_) == LABELS and model.score(X, Y) > 0.8 and np.allclose(chances.sum(1), 1)
    assert (model.classes_[chances.argmax(1)] == model.predict(X)).all() and not hasattr(clone(model), "program_")
    pipeline = make_pipeline(FunctionTransformer(lambda texts: [text.strip() for text in texts]), model)
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="f1_weighted").min() > 0.6
    search = GridSearchCV(model, {"optimizer__depth": [1, 3]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"optimizer__depth": 3} and model.optimizer.depth == 3


def test_scikit_learn_with_numeric_labels_and_bad_answers(server):
    server.script = lambda seen: Error(400, "too long") if seen.row == "long" else seen.row
    model = PromptClassifier().fit(["a", "b"], [0, 10])
    assert model.predict(["10", "0", "spa"]).tolist() == [10, 0, -1]
    with pytest.raises(RowError, match="row 2"):
        model.predict(["0", "long"])


@pytest.fixture
def batch_api(serve, monkeypatch):
    server = serve(
        lambda seen: Error(400, "too long") if "long" in seen.row else seen.row.split()[0], handler=BatchHandler
    )
    server.files, server.batches, server.fail_at = {}, [], None
    monkeypatch.setattr(openai_batch, "MAX_REQUESTS", 3)
    return server, {"client": openai.OpenAI(base_url=server.url, api_key="k"), "lm": server.lm()}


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
