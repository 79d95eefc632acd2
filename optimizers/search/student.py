"""The program being compiled: turning candidates into programs, and describing rows to a prompt model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import dspy

from ...errors import DataError
from ...lms.ledger import Ledger
from ...lms.tracked import require_lm
from ...modules.classifier import Classifier
from ...modules.programs import BlindRunner, LabelReader, clone, on_ledger
from ...tasks.inputs import lettered
from .candidate import Part

_SHOWN_CHARS = 700
_DEFAULT_INSTRUCTIONS = ("Classify the text.", "Given the fields `")


def check_student(program: dspy.Module) -> dspy.Module:
    if not isinstance(program, dspy.Module) or not program.predictors():
        raise DataError(f"the student must be a DSPy module with a predictor to compile, got {program!r}")
    if isinstance(getattr(program, "report", None), dspy.Module):
        raise DataError("the student has a sub-module named 'report', where the compile's report goes; rename it")
    return program


class Student:
    """Never changes the program that it is given."""

    def __init__(self, program: dspy.Module, rows: Sequence[dspy.Example], label_field: str | None) -> None:
        self.program, self.rows = program, rows
        self.reader = LabelReader(program, rows, label_field)
        if unoffered := self.reader.unoffered:
            raise DataError(f"the rows have labels that the student does not offer: {', '.join(unoffered[:10])}")
        self.names = [name for name, _ in program.named_predictors()]
        self.predictors = program.predictors()
        self.lms = [require_lm(predictor.lm) for predictor in self.predictors]
        self.parts = tuple(_part(predictor) for predictor in self.predictors)

    def has_own_instructions(self, index: int) -> bool:
        return not self.parts[index].instructions.startswith(_DEFAULT_INSTRUCTIONS)

    def build(self, parts: Sequence[Part], base: dspy.Module | None = None) -> dspy.Module:
        program = clone(base or self.program)
        for predictor, part, lm in zip(program.predictors(), parts, self.lms, strict=True):
            if part.instructions != predictor.signature.instructions:
                predictor.signature = predictor.signature.with_instructions(part.instructions)
            if part.codebook:
                predictor.codebook, predictor.calibration = part.codebook, part.calibration
                predictor.compiled_for = lm.model
                predictor.demos = predictor.demos + [self.demo(row, part.clip) for row in chain(*part.examples)]
        return program

    def demo(self, row: int, clip: int | None) -> dspy.Example:
        demo = dspy.Example(**self.rows[row].inputs(), label=self.reader.gold[row])
        return demo.copy(text=_clipped(demo.text, clip)) if clip else demo

    def prompt(self, parts: Sequence[Part]) -> str:
        """A candidate's fixed text, for people."""
        texts = [
            predictor.prompt if isinstance(predictor, Classifier) else predictor.signature.instructions
            for predictor in self.build(parts).predictors()
        ]
        named = [f"[{name}]\n{text}" for name, text in zip(self.names, texts, strict=True)]
        return "\n\n".join(named) if len(texts) > 1 else str(texts[0])

    def show(self, row: int, chars: int = _SHOWN_CHARS) -> str:
        """A row's inputs on one line, shortened."""
        inputs = dict(self.rows[row].inputs())
        if inputs.get("options") is not None and self.parts[0].codebook:
            inputs["options"] = "; ".join(f"{key}) {text}" for key, text in lettered(inputs["options"]).items())
        texts = {name: " ".join(str(value).split()) for name, value in inputs.items() if name != "group"}
        texts = {name: _clipped(text, chars) for name, text in texts.items()}
        return " | ".join(f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items())


class Runners:
    """Programs for scoring, on a ledger, built once a candidate."""

    def __init__(self, student: Student, ledger: Ledger) -> None:
        tracked = on_ledger(student.program, ledger)
        self._build = lru_cache(maxsize=64)(lambda parts: BlindRunner(student.build(parts, tracked), ledger))

    def for_row(self, parts: tuple[Part, ...], row: int) -> BlindRunner:
        return self._build(tuple(_without(part, row) if part.examples else part for part in parts))


def _clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[:chars] + "..."


def _without(part: Part, row: int) -> Part:
    layers = tuple(other if row in own else own for own, other in zip(part.examples, part.stand_ins, strict=True))
    return replace(part, examples=layers, stand_ins=())


def _part(predictor: dspy.Predict) -> Part:
    if isinstance(predictor, Classifier):
        return Part(predictor.instructions, predictor.codebook, calibration=predictor.calibration)
    return Part(predictor.signature.instructions)
