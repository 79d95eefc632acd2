"""Distilling a classifier that stands inside a user's module."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dspy

from ...errors import DataError
from ...lms.ledger import Ledger
from ...modules.classifier import Classifier
from ...modules.loop import answer_rows
from ...modules.programs import clone, ledger_context, on_ledger


class _Reached(BaseException):
    """Ends a module's work on a row. It is no Exception, so that the module's own handlers let it through."""


def classifier_in(program: Any) -> Classifier:
    predictors = program.predictors() if isinstance(program, dspy.Module) else []
    classifiers = [each for each in predictors if isinstance(each, Classifier)]
    if len(classifiers) != 1:
        raise DataError(
            f"Distill compiles a Classifier, a Router, or a module that holds one Classifier; got {program!r}"
        )
    return classifiers[0]


def passed_on(
    module: dspy.Module, rows: Sequence[Mapping[str, Any]], ledger: Ledger, threads: int
) -> Iterator[Mapping[str, Any] | None]:
    """What the module gives its classifier for each row; None if it gives nothing. The classifier is not asked."""
    tracked = on_ledger(module, ledger)

    def stop_here(**inputs: Any) -> None:
        raise _Reached(inputs)

    def run(row: Mapping[str, Any]) -> dspy.Prediction:
        try:
            tracked(**row)
        except _Reached as reached:
            return dspy.Prediction(given=reached.args[0])
        return dspy.Prediction()

    classifier_in(tracked).forward = stop_here  # type: ignore[method-assign]
    ledger.phase = "prepare"
    with ledger_context(ledger):
        yield from (prediction.get("given") for _, prediction in answer_rows(run, rows, ledger, threads))


def around(module: dspy.Module, distilled: Classifier) -> dspy.Module:
    """A copy of the module whose classifier has the other's student."""
    result = clone(module)
    inner = classifier_in(result)
    inner.cascade, inner.compiled_for, inner.token_use = distilled.cascade, distilled.compiled_for, distilled.token_use
    result.report = distilled.report
    return result
