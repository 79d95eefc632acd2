import numpy as np
import pandas as pd
import pytest
from server import Error
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from world import LABELS, rows

from labelwright.errors import RowError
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
    with pytest.warns(UserWarning, match=r"row 2 \(too long"):
        assert model.predict(["0", "long", "10"]).tolist() == [0, -1, 10]
    with pytest.raises(RowError, match="no row got an answer"):
        model.predict(["long"])
