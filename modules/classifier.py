"""The classifier: a DSPy predictor with its own lean prompt."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import dspy
from dspy.dsp.utils.settings import main_thread_config
from dspy.lm15 import Response

from ..errors import DataError
from ..lms.calls import Call
from ..lms.tracked import call_to, endpoint_behind, require_lm
from ..tasks.labels import as_text, check_labels, fold, tidy_label
from . import saved
from .bulk import BulkPredictions
from .calibration import Calibration
from .codebook import Codebook
from .predictions import read_response
from .prompt import Prompt, prompt_for, render_row

if TYPE_CHECKING:
    from .export import Export


def _signature(instructions: str, chain_of_thought: bool) -> Any:
    return dspy.Signature("text -> reasoning, label" if chain_of_thought else "text -> label", instructions)


class Classifier(dspy.Predict, BulkPredictions):
    """Gives a text one label, in one call.

    `classifier(text=...)` returns `label`, `confidence`, `needs_review` and `probabilities`. A multiple-choice row
    adds `options=` and perhaps `passage=`. An unreadable answer has `label=None`; a failed call raises.

    Args:
        labels: The labels, or a mapping from each to its definition.
        instructions: What to do. Teleprompters rewrite this; they cannot touch the label list.
        rules: Tie-break rules, one sentence each.
        catch_all: A label for rows that fit no other. It is added to the list, and sets `needs_review`.
        label_style: "hyphen", "number" or "letter".
        framing: Whether the fixed text goes in the "user" message or a "system" one.
        chain_of_thought: Whether the model reasons before it answers.
        constrain: Whether to hold the answer to the labels with a response schema.
        probabilities: Whether to ask for every label's probability. `Calibrate` turns this on.
    """

    report: Any = None

    def __init__(
        self,
        labels: Iterable[Any] | Mapping[Any, str | None],
        instructions: str = "Classify the text.",
        *,
        rules: Sequence[str] = (),
        catch_all: str | None = None,
        label_style: str = "hyphen",
        framing: str = "user",
        chain_of_thought: bool = False,
        constrain: bool = True,
        probabilities: bool = False,
    ) -> None:
        if isinstance(labels, str) or isinstance(rules, str):
            raise DataError("labels and rules must each be a list, not a single string")
        entries = list(labels.items()) if isinstance(labels, Mapping) else [(label, "") for label in labels]
        if catch_all is not None:
            same = [label for label, _ in entries if fold(tidy_label(label)) == fold(catch_all)]
            entries += [] if same else [(catch_all, "")]
            catch_all = tidy_label(same[0] if same else catch_all)
        super().__init__(_signature(instructions, chain_of_thought))
        self.codebook = Codebook(
            labels=check_labels(label for label, _ in entries),
            definitions=tuple(" ".join(as_text(meaning).split()) for _, meaning in entries),
            rules=tuple(rules),
            catch_all=catch_all,
            label_style=label_style,
            framing=framing,
            chain_of_thought=chain_of_thought,
            constrain=constrain,
            probabilities=probabilities,
        )
        self.compiled_for: str | None = None
        self._calibration: Calibration | None = None

    @property
    def labels(self) -> list[str]:
        return list(self.codebook.labels)

    @property
    def instructions(self) -> str:
        return str(self.signature.instructions)

    @property
    def prompt(self) -> str:
        """The fixed text that comes before every row."""
        return self.current_prompt().text

    @property
    def calibration(self) -> Calibration | None:
        """The fit, as long as the prompt is the one that it was made for."""
        fit = self._calibration
        return fit if fit and fit.prompt == self.current_prompt().fingerprint else None

    @calibration.setter
    def calibration(self, fit: Calibration | None) -> None:
        self._calibration = fit

    def current_prompt(self, signature: Any = None, demos: Any = None) -> Prompt:
        shown = tuple(
            (render_row(demo), as_text(demo.get("reasoning")) if self.codebook.chain_of_thought else "", label)
            for demo in (self.demos if demos is None else demos)
            if (label := as_text(demo.get("label")))
        )
        return prompt_for(self.codebook, (signature or self.signature).instructions, shown)

    def fit_for(self, model: str, prompt: Prompt) -> Calibration | None:
        """The calibration to apply under this model. Warns if the classifier was compiled for another."""
        if self.compiled_for not in (None, model):
            lost = " Its calibration is not applied." if self._calibration else ""
            warnings.warn(
                f"This classifier was compiled for {self.compiled_for} and runs on {model}.{lost}", stacklevel=2
            )
        fit = self._calibration
        return fit if fit and fit.model == model and fit.prompt == prompt.fingerprint else None

    def forward(self, **inputs: Any) -> dspy.Prediction:
        lm, prompt, call = self._begin(inputs)
        return self._end(lm, prompt, inputs, call.run())

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        lm, prompt, call = self._begin(inputs)
        return self._end(lm, prompt, inputs, await call.arun())

    def _begin(self, inputs: dict[str, Any]) -> tuple[dspy.BaseLM, Prompt, Call]:
        lm = require_lm(inputs.pop("lm", None) or self.lm)
        prompt = self.current_prompt(inputs.pop("signature", None), inputs.pop("demos", None))
        endpoint = endpoint_behind(lm)
        request, key = prompt.request(endpoint, inputs, {**self.config, **inputs.pop("config", {})})
        return lm, prompt, call_to(lm, request, key=key, needs_schema=prompt.lists_labels_in_schema(endpoint))

    def _end(self, lm: dspy.BaseLM, prompt: Prompt, inputs: dict[str, Any], response: Response) -> dspy.Prediction:
        prediction = read_response(response, prompt, inputs, self.fit_for(lm.model, prompt))
        # Teleprompters open a trace of their own. DSPy's global one would only hoard users' texts.
        trace = dspy.settings.trace
        if trace is not None and trace is not main_thread_config["trace"]:
            outputs = {name: prediction[name] for name in self.signature.output_fields}
            trace.append((self, inputs, dspy.Prediction(**outputs)))
        return prediction

    def export(self, lm: dspy.BaseLM | None = None) -> "Export":
        """The exact request, for use with the `openai` client alone, and a reader for its reply."""
        from .export import Export

        return Export(self, require_lm(lm or self.lm))

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return saved.state_of(self)

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> Self:
        saved.restore(self, saved.parse(state))
        return self

    def save(self, path: str | os.PathLike[str], save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write one JSON file, atomically. It holds no key, header or server address."""
        saved.write(path, self.dump_state(), save_program)

    def load(
        self, path: str | os.PathLike[str], allow_pickle: bool = False, allow_unsafe_lm_state: bool = False
    ) -> None:
        with saved.reading(path) as state:
            self.load_state(state)

    def reset_signature(self, instructions: str) -> None:
        self.signature = _signature(instructions, self.codebook.chain_of_thought)

    def __repr__(self) -> str:
        return f"Classifier({len(self.codebook.labels)} labels, {len(self.demos)} examples, {self.instructions!r})"
