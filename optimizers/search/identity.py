"""The facts that make two compiles the same run, so that one may resume the other."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...lms.endpoint import CLIENT_KEYS
from ...lms.tracked import endpoint_behind
from ...modules.classifier import Classifier
from .setup import Setup

_FREE_TO_CHANGE = {"budget", "num_threads", "run_dir", "progress", "prompt_model"}


def facts(method: str, params: Mapping[str, Any], setups: Sequence[Setup]) -> dict[str, Any]:
    return {
        "data": [[list(s.choosing), [sorted(row.items()) for row in s.student.rows]] for s in setups],
        "settings": [method, settings_of(params), [plain(setup.student.program) for setup in setups]],
        "models": [[plain(lm) for lm in (*setup.student.lms, setup.prompt_model)] for setup in setups],
    }


def settings_of(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in params.items() if name not in _FREE_TO_CHANGE}


def plain(value: Any) -> Any:
    """A form that is the same in every process: no memory addresses and no keys."""
    if isinstance(value, dspy.BaseLM):
        options = {name: option for name, option in value.kwargs.items() if name not in CLIENT_KEYS}
        return [endpoint_behind(value).identity, options]
    if isinstance(value, dspy.Module):
        return [
            [name, repr(each.signature), [sorted(demo.items()) for demo in each.demos], plain(each.config)]
            + ([each.codebook, each.calibration] if isinstance(each, Classifier) else [])
            for name, each in value.named_predictors()
        ]
    if isinstance(value, functools.partial):
        return [plain(value.func), plain(value.args), plain(value.keywords)]
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
