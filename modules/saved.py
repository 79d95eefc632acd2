"""The saved form of a classifier: one readable, versioned JSON file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import dspy
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from ..errors import DataError, SavedFileError
from ..tasks.atomic import replacing
from ..tasks.inputs import lettered
from ..tasks.labels import as_text, some
from .calibration import Calibration
from .codebook import Codebook

if TYPE_CHECKING:
    from .classifier import Classifier

VERSION = 2
"""The newest that can be read. A file carries the oldest version that can hold it: 2 only if it has a mix."""
CLASSIFIER, ROUTER = "labelwright.classifier", "labelwright.router"
_GENERATION_SETTINGS = {"temperature", "max_tokens", "top_p", "top_k", "seed", "stop", "reasoning_effort"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Label(_Strict):
    name: str
    definition: str


class _Example(_Strict):
    text: Annotated[str, Field(pattern=r"\S")]
    label: str
    options: dict[str, str] | None = None
    passage: str | None = None
    reasoning: str | None = None


class _Calibration(_Strict):
    model: str
    prompt: str
    temperature: Annotated[FiniteFloat, Field(gt=0)]
    offsets: dict[str, FiniteFloat]
    review_below: FiniteFloat | None
    mix: dict[str, dict[str, FiniteFloat]] = {}


class State(_Strict):
    format: str
    version: int
    model: str | None
    instructions: str
    labels: list[_Label]
    rules: list[str]
    examples: list[_Example]
    catch_all: str | None
    label_style: str
    framing: str
    chain_of_thought: bool
    constrain: bool
    probabilities: bool
    settings: dict[str, Any]
    calibration: _Calibration | None


_SWITCHES = ("catch_all", "label_style", "framing", "chain_of_thought", "constrain", "probabilities")


def state_of(classifier: "Classifier") -> dict[str, Any]:
    book, fit = classifier.codebook, classifier.calibration
    return {
        "format": CLASSIFIER,
        "version": 2 if fit and fit.mix else 1,
        "model": classifier.compiled_for,
        "instructions": classifier.instructions,
        # A list keeps its order through tools that sort an object's keys.
        "labels": [{"name": n, "definition": d} for n, d in zip(book.labels, book.definitions, strict=True)],
        "rules": list(book.rules),
        "examples": [_example(demo) for demo in classifier.demos if as_text(demo.get("label"))],
        **{name: getattr(book, name) for name in _SWITCHES},
        "settings": {name: value for name, value in classifier.config.items() if name in _GENERATION_SETTINGS},
        "calibration": fit and {name: value for name, value in asdict(fit).items() if value or name != "mix"},
    }


def _example(demo: Any) -> dict[str, Any]:
    example = {name: as_text(demo.get(name)) for name in ("passage", "text", "reasoning", "label")}
    options = {} if demo.get("options") is None else {"options": lettered(demo["options"])}
    return {name: value for name, value in {**example, **options}.items() if value}


def check_header(state: Any, kind: str) -> None:
    if not isinstance(state, dict) or state.get("format") != kind or not isinstance(state.get("version"), int):
        raise SavedFileError(f"not a saved {kind.replace('.', ' ')}")
    if state["version"] > VERSION:
        raise SavedFileError(
            f"saved in format version {state['version']}, and this labelwright reads up to {VERSION}; upgrade it"
        )


def parse(state: Any) -> State:
    check_header(state, CLASSIFIER)
    try:
        # DSPy adds "metadata" when it writes the file.
        parsed = State.model_validate({name: value for name, value in state.items() if name != "metadata"})
    except ValidationError as error:
        first = error.errors()[0]
        raise SavedFileError(f"damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if unknown := parsed.settings.keys() - _GENERATION_SETTINGS:
        raise SavedFileError(f"damaged at settings: {some(sorted(unknown))} cannot be set from a file")
    mix = parsed.calibration.mix if parsed.calibration else {}
    if names := {other for weights in mix.values() for other in weights} - mix.keys():
        raise SavedFileError(f"damaged at calibration.mix: there is no entry for {some(sorted(names))}")
    return parsed


def restore(classifier: "Classifier", state: State) -> None:
    """Make `classifier` the saved one. It keeps its LM, and is left as it was on an error."""
    names = tuple(label.name for label in state.labels)
    if differing := sorted(set(names) ^ set(classifier.labels)):
        raise SavedFileError(f"saved for other labels; these are on one side only: {some(differing)}")
    try:
        classifier.codebook = Codebook(
            labels=names,
            definitions=tuple(label.definition for label in state.labels),
            rules=tuple(state.rules),
            **{name: getattr(state, name) for name in _SWITCHES},
        )
    except DataError as error:
        raise SavedFileError(f"damaged: {error}") from None
    classifier.reset_signature(state.instructions)
    classifier.demos = [dspy.Example(example.model_dump(exclude_none=True)) for example in state.examples]
    classifier.config = dict(state.settings)
    classifier.compiled_for = state.model
    classifier.calibration = Calibration(**state.calibration.model_dump()) if state.calibration else None
    classifier.report = None


def write(path: str | os.PathLike[str], state: dict[str, Any], as_pickle: bool = False) -> None:
    if as_pickle or Path(path).suffix != ".json":
        raise DataError(f"a classifier is saved as one .json file and never as a pickle; got {os.fspath(path)!r}")
    with replacing(path) as draft:
        draft.write_text(json.dumps(state, indent=2, ensure_ascii=False) + "\n", "utf-8", "backslashreplace")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield a file's contents, and name the file in any error about them."""
    try:
        yield json.loads(Path(path).read_bytes())
    except (SavedFileError, DataError) as error:
        raise SavedFileError(f"{path}: {error}") from None
    except ValueError as error:
        raise SavedFileError(f"{path}: damaged, or not JSON ({error})") from None
