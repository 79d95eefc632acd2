"""DSPy's own teleprompters, set up for classification."""

from collections.abc import Callable
from typing import Any

import dspy

from ..errors import require_extra
from ..modules.predictions import answer_of
from ..tasks.targets import as_cell


def is_right(example: dspy.Example, prediction: dspy.Prediction, trace: Any = None) -> bool:
    return answer_of(prediction) == answer_of(example)


def with_feedback(
    gold: dspy.Example, pred: dspy.Prediction, trace: Any = None, pred_name: Any = None, pred_trace: Any = None
) -> dspy.Prediction:
    feedback = "Right." if is_right(gold, pred) else f"Wrong: the answer was {as_cell(answer_of(pred))}."
    return dspy.Prediction(
        score=float(is_right(gold, pred)), feedback=f"{feedback} The right label is {as_cell(answer_of(gold))}."
    )


def gepa(prompt_model: dspy.BaseLM, num_threads: int) -> Any:
    return dspy.GEPA(with_feedback, max_metric_calls=400, reflection_lm=prompt_model, num_threads=num_threads)


def miprov2(prompt_model: dspy.BaseLM, num_threads: int) -> Any:
    require_extra("bench", "optuna")  # MIPROv2 itself finds out only after it has paid for calls
    return dspy.MIPROv2(is_right, auto="light", prompt_model=prompt_model, num_threads=num_threads)


PEERS: dict[str, Callable[..., Any]] = {"gepa": gepa, "miprov2": miprov2}
