"""The facts that make two compiles the same run, so that one may resume the other.

Each is listed by name. A new field or option changes no run's identity until it is added here.
"""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...lms.dspy_private import CLIENT_KEYS
from ...lms.tracked import endpoint_behind
from ...modules.classifier import Classifier
from .setup import Setup

_OF_A_CODEBOOK = (
    *("labels", "definitions", "rules", "catch_all"),
    *("label_style", "framing", "chain_of_thought", "constrain", "probabilities"),
)
_OF_OUR_METHODS = (
    *("metric", "label_shares", "seed", "label_field", "depth", "guards", "max_chars", "breadth", "selector"),
    *("critiques", "paraphrases", "parents_compete"),
    *("patterns", "patience", "induce", "analyzer", "summarizer", "revisor"),
    *("summarize", "deepen", "branch", "rank_patterns"),
    *("precision", "max_prompt_tokens", "max_demos"),
)
_IF_TRUE = ("follow_paper",)
_FREE_TO_CHANGE = {"budget", "num_threads", "run_dir", "progress", "prompt_model"}
_PACKAGE = __name__.partition(".")[0]


def facts(method: Any, setups: Sequence[Setup]) -> dict[str, Any]:
    programs = [stable_form(setup.student.program) for setup in setups]
    return {
        "data": [_rows(setup) for setup in setups],
        "settings": [type(method).__name__, _listed_settings(method), programs],
        "models": [[stable_form(lm) for lm in (*setup.student.lms, setup.prompt_model)] for setup in setups],
    }


def _rows(setup: Setup) -> list[Any]:
    rows = setup.student.rows
    choosing = range(setup.training_rows if setup.has_validation_rows else 0, len(rows))
    return [list(choosing), [sorted(row.items()) for row in rows]]


def _listed_settings(method: Any) -> dict[str, Any]:
    """Ours from the list, and every argument that a user's subclass adds."""
    names = list(_OF_OUR_METHODS)
    for kind in type(method).__mro__:
        if kind.__module__.partition(".")[0] not in (_PACKAGE, "dspy", "builtins", "abc") and "__init__" in vars(kind):
            names += inspect.signature(vars(kind)["__init__"]).parameters
    params = method.get_params()
    names += [name for name in _IF_TRUE if params.get(name)]
    return settings_of({name: value for name, value in params.items() if name in names})


def settings_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set, and can change a result."""
    kept = {name: value for name, value in params.items() if name not in _FREE_TO_CHANGE and value is not None}
    return {name: stable_form(value) for name, value in kept.items()}


def stable_form(value: Any) -> Any:
    """A form that is the same in every process: no memory addresses and no keys."""
    if isinstance(value, dspy.BaseLM):
        options = {name: option for name, option in value.kwargs.items() if name not in CLIENT_KEYS}
        return [endpoint_behind(value).identity, options]
    if isinstance(value, dspy.Module):
        return [[name, _predictor(each)] for name, each in value.named_predictors()]
    if isinstance(value, dspy.Embedder):
        return stable_form(value.model)
    if isinstance(value, functools.partial):
        return [stable_form(value.func), stable_form(value.args), stable_form(value.keywords)]
    if isinstance(value, Mapping):
        return {str(key): stable_form(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [stable_form(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


def _predictor(predictor: dspy.Predict) -> dict[str, Any]:
    signature = predictor.signature
    described = {
        "instructions": signature.instructions,
        "fields": [[name, str(each.annotation), each.description] for name, each in signature.fields.items()],
        "demos": [sorted(demo.items()) for demo in predictor.demos],
        "config": stable_form(predictor.config),
    }
    if isinstance(predictor, Classifier):
        described |= {name: getattr(predictor.codebook, name) for name in _OF_A_CODEBOOK}
        described["nearest"] = predictor.nearest and predictor.nearest.fingerprint
    return described
