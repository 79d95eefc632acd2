"""A scikit-learn classifier that compiles a prompt in `fit`."""

import copy
import warnings
from typing import Any, Self

import dspy
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, ModelError, RowError, require_extra
from ..modules.bulk import Predictions, inputs_of
from ..modules.classifier import Classifier
from ..modules.evaluation import describe_failures
from ..modules.frames import is_pandas
from ..modules.programs import clone
from ..tasks.labels import as_text, tidy_label
from ..tasks.metrics import INVALID

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d  # noqa: E402

_WITH_KEYS = (dspy.BaseLM, dspy.Embedder)


class PromptClassifier(ClassifierMixin, BaseEstimator):
    """`X` is a sequence of texts, one column of them, or a DataFrame whose columns are all shown by name.

    Once it is fitted, its pickle holds no model, and so no key: set `lm` again after loading, or configure one.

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

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        if not hasattr(self, "program_"):  # as scikit-learn sends it to its own workers, which need the models
            return state
        state = state | {"lm": None, "program_": self.program_.dump_state()}
        if self.optimizer is not None:
            state["optimizer"] = copy.copy(self.optimizer)
            models = [name for name, value in vars(self.optimizer).items() if isinstance(value, _WITH_KEYS)]
            vars(state["optimizer"]).update(dict.fromkeys(models))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "program_" in state:
            state = state | {"program_": Classifier.from_state(state["program_"])}
        super().__setstate__(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, it stays in this process, and keeps its models."""
        twin = self.__sklearn_clone__()
        twin.__dict__.update(vars(self))
        if hasattr(self, "program_"):
            twin.program_ = clone(self.program_)
        return twin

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
        names = list(map(str, X.columns)) if len(getattr(X, "columns", ())) > 1 else ["text"]
        y = column_or_1d(y)
        check_consistent_length(X, y)
        self.classes_ = np.unique(y)
        program = Classifier(self.classes_.tolist(), self.instructions, inputs=names, probabilities=True)
        program.set_lm(self.lm)
        pairs = zip(inputs_of(program, _rows(X)), y.tolist(), strict=True)
        rows = [dspy.Example(**inputs, label=tidy_label(label)).with_inputs(*inputs) for inputs, label in pairs]
        more = {} if unlabelled is None else {"unlabelled": _rows(unlabelled)}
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
        """A column for each of `classes_`. An unreadable answer is NaN, and a bare vote is all on its label."""
        predictions = self._predictions(X)
        if predictions and not any(each.probabilities for each in predictions):
            raise ModelError("the model gave no log-probabilities; fit with an optimizer such as Calibrate")
        labels = [tidy_label(each) for each in self.classes_.tolist()]
        tables = [each.probabilities or {each.label: 1.0} for each in predictions]
        return np.array([[np.nan if None in table else table.get(label, 0.0) for label in labels] for table in tables])

    def _predictions(self, X: Any) -> Predictions:
        check_is_fitted(self)
        self.program_.set_lm(self.lm)
        predictions: Predictions = self.program_.predict_many(_rows(X))
        failures = {number: each.error for number, each in enumerate(predictions, 1) if each.error}
        if failures and len(failures) == len(predictions):
            raise RowError(describe_failures(failures, "no row got an answer"))
        if failures:
            warnings.warn(describe_failures(failures, "predicted as invalid for getting no answer"), stacklevel=3)
        return predictions


def _rows(X: Any) -> Any:
    if is_pandas(X):
        return X
    return [as_text(text) for text in column_or_1d(np.asarray(X, dtype=object))]
