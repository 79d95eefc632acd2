"""A classifier's request and reader, for use with the `openai` client and no DSPy call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dspy

from ..errors import RowError
from ..lms.exporting import chat_arguments, read_completion
from ..lms.tracked import endpoint_behind
from .predictions import failed, read_response

if TYPE_CHECKING:
    from .classifier import Classifier


class Export:
    """Made by `Classifier.export`. It keeps the classifier as it was then."""

    def __init__(self, classifier: "Classifier", lm: dspy.BaseLM) -> None:
        self._prompt, self._options = classifier.current_prompt(), dict(classifier.config)
        self._endpoint = endpoint_behind(lm)
        self._calibration = classifier.fit_for(lm.model, self._prompt)

    def request(self, text: str, **inputs: Any) -> dict[str, Any]:
        """The arguments of `client.chat.completions.create`, less any that the model is known to reject."""
        request, _ = self._prompt.request(self._endpoint, {"text": text, **inputs}, self._options)
        return chat_arguments(self._endpoint, request)

    def read(self, completion: Any, **inputs: Any) -> dspy.Prediction:
        """The prediction in a chat completion, given as the client's object or as a dict.

        For a multiple-choice row, pass its `options=` again.
        """
        body = completion if isinstance(completion, Mapping) else completion.model_dump(exclude_none=True)
        try:
            response = read_completion(self._endpoint, body)
        except RowError as error:
            return failed(error)
        prediction = read_response(response, self._prompt, inputs, self._calibration)
        if prediction.label is None and response.finish_reason == "length":
            return failed("the reply was cut off at its limit; raise it with classifier.update_config(max_tokens=...)")
        return prediction
