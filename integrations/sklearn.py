"""A scikit-learn classifier that compiles a prompt in `fit`."""

import copy
import warnings
from typing import Any, Self

import dspy
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, ModelError, RowError, require_extra
from ..modules.bulk import Predictions
from ..modules.classifier import Classifier
from ..modules.evaluation import describe_failures
from ..tasks.labels import as_text, tidy_label
from ..tasks.metrics import INVALID

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d  # noqa: E402


class PromptClassifier(ClassifierMixin, BaseEstimator):
    """`X` is a sequence of texts, or one column of them.

    An unreadable answer is predicted as a value outside `classes_`, so that scorers count it as wrong: "(invalid)"
    among text labels, or one less than the least of numeric ones. So is a row whose call fails, with a warning.

    Args:
        optimizer: Any teleprompter. With None, the seed prompt is used as it is.
        lm: The task model; by default the configured one.
    """

    def __init__(
        self, optimizer: Any = None, instructions: str = "Classify the text.", lm: dspy.BaseLM | None = None
    ) -> None:
        self.optimizer = optimizer
        self.instructions = instructions
        self.lm = lm

    def __sklearn_clone__(self) -> Self:
        """Teleprompters and LMs keep no fitted state, so clones share them."""
        return type(self)(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """`optimizer__depth=3` and the like change a copy of the teleprompter."""
        inner = {name.partition("__")[2]: params.pop(name) for name in list(params) if name.startswith("optimizer__")}
        super().set_params(**params)
        if inner:
            if unknown := inner.keys() - vars(self.optimizer).keys():
                raise DataError(f"{type(self.optimizer).__name__} has no setting {', '.join(sorted(unknown))}")
            self.optimizer = copy.copy(self.optimizer)
            vars(self.optimizer).update(inner)
        return self

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """`unlabelled` is more texts, for an optimizer that takes them, such as `Distill`."""
        texts, y = _texts(X), column_or_1d(y)
        check_consistent_length(texts, y)
        self.classes_ = np.unique(y)
        program = Classifier(self.classes_.tolist(), self.instructions, probabilities=True)
        program.set_lm(self.lm)
        pairs = zip(texts, y.tolist(), strict=True)
        rows = [dspy.Example(text=text, label=tidy_label(label)).with_inputs("text") for text, label in pairs]
        more = {} if unlabelled is None else {"unlabelled": _texts(unlabelled)}
        if more and not self.optimizer:
            raise DataError("unlabelled rows need an optimizer that takes them, such as Distill")
        self.program_ = self.optimizer.compile(program, trainset=rows, **more) if self.optimizer else program
        if getattr(self.program_.report, "stop_reason", None) == "interrupted":
            raise KeyboardInterrupt
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        predictions = self._predictions(X)
        classes = {tidy_label(each): each for each in self.classes_.tolist()}
        invalid = min(classes.values()) - 1 if self.classes_.dtype.kind in "biuf" else INVALID
        return np.array([classes.get(prediction.label, invalid) for prediction in predictions])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`. The row of an unreadable answer is NaN."""
        tables = [prediction.probabilities for prediction in self._predictions(X)]
        if tables and not any(tables):
            raise ModelError("the model gave no log-probabilities; fit with an optimizer such as Calibrate")
        labels = [tidy_label(each) for each in self.classes_.tolist()]
        return np.array([[table[label] if table else np.nan for label in labels] for table in tables])

    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        predictions: Predictions = self.program_.predict_many(_texts(X))
        failures = {number: each.error for number, each in enumerate(predictions, 1) if each.error}
        if failures and len(failures) == len(predictions):
            raise RowError(describe_failures(failures, "no row got an answer"))
        if failures:
            warnings.warn(describe_failures(failures, "predicted as invalid for getting no answer"), stacklevel=3)
        return predictions


def _texts(X: Any) -> list[str]:
    return [as_text(text) for text in column_or_1d(np.asarray(X, dtype=object))]
