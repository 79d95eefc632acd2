"""The program being compiled: turning candidates into programs, and describing rows to a prompt model."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from ...errors import DataError
from ...lms.embedders import Embedder
from ...lms.tracked import require_lm
from ...modules.classifier import Classifier
from ...modules.gold import LabelReader
from ...modules.programs import clone
from ...tasks.schema import clipped, lettered
from ...tasks.targets import plain
from .candidate import PredictorState

_SHOWN_CHARS = 700
_DEFAULT_INSTRUCTIONS = ("Classify the text.", "Given the fields `")


def check_student(program: dspy.Module) -> dspy.Module:
    if not isinstance(program, dspy.Module) or not program.predictors():
        raise DataError(f"the student must be a DSPy module with a predictor to compile, got {program!r}")
    if isinstance(getattr(program, "report", None), dspy.Module):
        raise DataError("the student has a sub-module named 'report', where the compile's report goes; rename it")
    return program


class Student:
    """Never changes the program that it is given.

    Attributes:
        states: Its predictors as they were given, less any calibration. That was fitted on rows like these, and no
            rival has one.
        classifiers: Those of its predictors that are classifiers, by place.
    """

    def __init__(self, program: dspy.Module, rows: Sequence[dspy.Example], label_field: str | None) -> None:
        self.program, self.rows = program, rows
        self.reader = LabelReader(program, rows, label_field)
        self.names = [name for name, _ in program.named_predictors()]
        self.predictors = program.predictors()
        self.lms = [require_lm(predictor.lm) for predictor in self.predictors]
        self.classifiers = {place: each for place, each in enumerate(self.predictors) if isinstance(each, Classifier)}
        states = [PredictorState(predictor.signature.instructions) for predictor in self.predictors]
        for place, each in self.classifiers.items():
            states[place] = PredictorState(each.instructions, each.codebook, nearest=each.nearest)
        self.states = tuple(states)
        self.is_nested = bool(self.classifiers) and program is not self.predictors[0]
        self._passed_on: dict[int, Mapping[str, Any]] = {}
        if self.classifiers and not self.is_nested:
            for row in rows:
                program.codebook.inputs.check(row.inputs())

    def has_own_instructions(self, index: int) -> bool:
        return not self.states[index].instructions.startswith(_DEFAULT_INSTRUCTIONS)

    def note_trace(self, row: int, trace: Sequence[Any]) -> None:
        """Remember what a module passed on to its classifier for this row."""
        if seen := [inputs for predictor, inputs, _ in trace if isinstance(predictor, Classifier)]:
            self._passed_on.setdefault(row, seen[-1])

    def classifier_inputs(self, row: int) -> Mapping[str, Any]:
        """What the classifier gets for a row. Inside a module that is known only once the row has been through."""
        return self._passed_on.get(row, {}) if self.is_nested else self.rows[row]

    def build(self, states: Sequence[PredictorState], base: dspy.Module | None = None) -> dspy.Module:
        program = clone(base or self.program)
        for place, (predictor, state) in enumerate(zip(program.predictors(), states, strict=True)):
            if state.instructions != predictor.signature.instructions:
                predictor.signature = predictor.signature.with_instructions(state.instructions)
            if place in self.classifiers:
                self._set(predictor, state, self.lms[place].model)
        return program

    def _set(self, classifier: Classifier, state: PredictorState, model: str) -> None:
        assert state.codebook is not None
        classifier.codebook, classifier.nearest, classifier.calibration = (
            state.codebook,
            state.nearest,
            state.calibration,
        )
        classifier.cascade = None
        if model not in classifier.same_models or classifier.compiled_for is None:
            if model != (classifier.compiled_for or model):
                classifier.same_models = ()
            classifier.compiled_for = model
        classifier.demos = classifier.demos + [self.demo(row, state.examples.clip) for row in state.examples.rows]

    def demo(self, row: int, clip: int | None) -> dspy.Example:
        (classifier,) = self.classifiers.values()
        inputs = classifier.codebook.inputs.kept(self.classifier_inputs(row), clip)
        return dspy.Example(**inputs, label=plain(self.reader.gold[row]))

    def embedders(self, states: Sequence[PredictorState]) -> list[Embedder]:
        """The embedding models that each row goes through."""
        built = self.build(states).predictors()
        return [each for place in self.classifiers for each in built[place].stages(self.lms[place].model).embedders]

    def prompt(self, states: Sequence[PredictorState]) -> str:
        """A candidate's prompt, for people."""
        texts = [
            predictor.current_prompt().described if place in self.classifiers else predictor.signature.instructions
            for place, predictor in enumerate(self.build(states).predictors())
        ]
        named = [f"[{name}]\n{text}" for name, text in zip(self.names, texts, strict=True)]
        return "\n\n".join(named) if len(texts) > 1 else str(texts[0])

    def show(self, row: int, chars: int = _SHOWN_CHARS) -> str:
        """A row's inputs on one line, shortened."""
        inputs = dict(self.rows[row].inputs())
        if inputs.get("options") is not None and 0 in self.classifiers:
            inputs["options"] = "; ".join(f"{key}) {text}" for key, text in lettered(inputs["options"]).items())
        texts = {name: " ".join(str(value).split()) for name, value in inputs.items() if name != "group"}
        texts = {name: clipped(text, chars) for name, text in texts.items()}
        return " | ".join(f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items())
