"""The facts that make two compiles the same run, so that one may resume the other."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...lms.endpoint import CLIENT_KEYS
from ...lms.tracked import endpoint_behind
from .setup import Setup

_FREE_TO_CHANGE = {"budget", "num_threads", "run_dir", "progress", "prompt_model"}


def facts(method: str, params: Mapping[str, Any], setups: Sequence[Setup]) -> dict[str, Any]:
    settings = {name: _plain(value) for name, value in params.items() if name not in _FREE_TO_CHANGE}
    return {
        "data": [[list(s.choosing), [sorted(row.items()) for row in s.student.rows]] for s in setups],
        "settings": [method, settings, [_plain(setup.student.program) for setup in setups]],
        "models": [[_plain(lm) for lm in (*setup.student.lms, setup.prompt_model)] for setup in setups],
    }


def _plain(value: Any) -> Any:
    """A form that is the same in every process: no memory addresses and no keys."""
    if isinstance(value, dspy.BaseLM):
        options = {name: option for name, option in value.kwargs.items() if name not in CLIENT_KEYS}
        return [endpoint_behind(value).identity, options]
    if isinstance(value, dspy.Module):
        return [
            [name, repr(each.signature), [sorted(demo.items()) for demo in each.demos], each.config, getattr(each, "codebook", None)]
            for name, each in value.named_predictors()
        ]
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value
