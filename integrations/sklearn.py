"""A scikit-learn classifier that compiles a prompt in `fit`."""

import copy
import warnings
from itertools import compress
from typing import Any, Self

import dspy
import numpy as np
from numpy.typing import NDArray

from ..errors import DataError, ModelError, RowError, require_extra
from ..fitting.links import indicators
from ..modules.bulk import Predictions, inputs_of
from ..modules.classifier import Classifier
from ..modules.evaluation import describe_failures
from ..modules.frames import is_pandas
from ..modules.predictions import answer_of
from ..modules.programs import clone
from ..tasks.labels import as_text, short_list, tidy_label
from ..tasks.metrics import INVALID
from ..tasks.targets import Target, members

require_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d  # noqa: E402

_WITH_KEYS = (dspy.BaseLM, dspy.Embedder)
_ONE, _MATRIX, _LISTS = "one label", "matrix", "lists"


class PromptClassifier(ClassifierMixin, BaseEstimator):
    """`X` is a sequence of texts, one column of them, or a DataFrame whose columns are all shown by name.
    For several labels a row, `y` is a 0/1 matrix or a list of labels for each row, and `predict` gives the same kind.

    Once it is fitted, its pickle holds no model, and so no key: set `lm` again after loading, or configure one.

    An unreadable answer is predicted as a value outside `classes_`, so that scorers count it as wrong: "(invalid)"
    among text labels, or one less than the least of numeric ones. So is a row whose call fails, with a warning.
    In a 0/1 matrix such a row is all zeros, with a warning.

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
        tags.input_tags.string = tags.input_tags.one_d_array = tags.classifier_tags.multi_label = True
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
        check_consistent_length(X, y)
        self.form_, self.classes_, gold = _targets(y)
        options: Any = {"inputs": names, "probabilities": True, "multi_label": self.form_ != _ONE}
        program = Classifier(self.classes_.tolist(), self.instructions, **options)
        program.set_lm(self.lm)
        pairs = zip(inputs_of(program, _rows(X)), gold, strict=True)
        rows = [dspy.Example(**inputs, label=label).with_inputs(*inputs) for inputs, label in pairs]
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
        if self.form_ != _ONE:
            return self._several(list(map(answer_of, predictions)), classes)
        invalid = min(classes.values()) - 1 if self.classes_.dtype.kind in "biuf" else INVALID
        return np.array([classes.get(prediction.label, invalid) for prediction in predictions])

    def _several(self, answers: list[Target | None], classes: dict[str, Any]) -> NDArray[Any]:
        if self.form_ == _MATRIX:
            if unanswered := [number for number, answer in enumerate(answers, 1) if answer is None]:
                warnings.warn(f"all zeros, for want of an answer: row {short_list(unanswered)}", stacklevel=3)
            return indicators(answers, list(classes)).astype(int)
        lists = ([INVALID] if answer is None else [classes[label] for label in answer] for answer in answers)
        return np.fromiter(lists, dtype=object, count=len(answers))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`. An unreadable answer is NaN, and a bare vote is all on its label."""
        predictions = self._predictions(X)
        if predictions and not any(each.probabilities for each in predictions):
            raise ModelError("the model gave no log-probabilities; fit with an optimizer such as Calibrate")
        labels = [tidy_label(each) for each in self.classes_.tolist()]
        tables = [each.probabilities or _bare_vote(answer_of(each)) for each in predictions]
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


def _bare_vote(answer: Target | None) -> dict[str | None, float]:
    return {None: 1.0} if answer is None else dict.fromkeys(members(answer), 1.0)


def _targets(y: Any) -> tuple[str, NDArray[Any], list[Any]]:
    """The form of `y`, its classes, and each row's label or list of labels."""
    values = y.toarray() if hasattr(y, "toarray") else y
    first = next(iter(np.asarray(values, dtype=object) if is_pandas(values) else values), None)
    if isinstance(first, list | tuple | set | np.ndarray):
        rows = [list(row) for row in (values.to_numpy() if is_pandas(values) else values)]
        widths, cells = set(map(len, rows)), {cell for row in rows for cell in row}
        if len(widths) == 1 and widths != {1} and cells <= {0, 1}:
            classes = np.array(y.columns if hasattr(y, "columns") else range(widths.pop()))
            return _MATRIX, classes, [list(map(tidy_label, compress(classes.tolist(), row))) for row in rows]
        if widths != {1}:
            return _LISTS, np.unique(list(cells)), [list(map(tidy_label, row)) for row in rows]
    column = column_or_1d(y)
    return _ONE, np.unique(column), list(map(tidy_label, column.tolist()))


def _rows(X: Any) -> Any:
    if is_pandas(X):
        return X
    return [as_text(text) for text in column_or_1d(np.asarray(X, dtype=object))]
