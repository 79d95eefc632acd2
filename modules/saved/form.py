"""A whole classifier, to plain data and back."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from ...errors import DataError, SavedFileError
from ...lms.embedders import EmbedderLike
from ...tasks.labels import short_list
from ...tasks.schema import Inputs
from ..decision.calibration import Calibration
from ..decision.cascade import Cascade
from ..memory import Memory
from ..questions.codebook import SWITCHES, Codebook
from ..questions.nearest import Nearest
from ..questions.settings import GENERATION_SETTINGS
from ..token_use import TokenUse
from .calibration import CalibrationSection
from .cascade import CascadeSection
from .files import CLASSIFIER, VERSION, check_header
from .memory import MemorySection
from .migrations import upgraded
from .nearest import NearestSection
from .pieces import Example, Section, check_examples, check_known, parsed


@dataclass(frozen=True)
class Contents:
    """All of a classifier that is saved."""

    model: str | None
    same_models: tuple[str, ...]
    instructions: str
    codebook: Codebook
    examples: list[Example]
    settings: dict[str, Any]
    precision: float | None
    nearest: Nearest | None
    calibration: Calibration | None
    cascade: Cascade | None
    token_use: TokenUse | None
    memory: Memory | None


class _Label(Section):
    name: str
    definition: str
    parent: str | None = None


class _TokenUse(Section):
    model: str
    prompt: str
    fixed: FiniteFloat
    a_byte: FiniteFloat
    cached: Annotated[FiniteFloat, Field(ge=0)]
    output: Annotated[FiniteFloat, Field(ge=0)]


class _File(Section):
    format: str
    version: int
    model: str | None
    same_models: list[str]
    inputs: list[str]
    instructions: str
    labels: list[_Label]
    rules: list[str]
    examples: list[Example]
    catch_all: str | None
    label_style: str
    framing: str
    chain_of_thought: bool
    constrain: bool
    probabilities: bool
    multi_label: bool
    renamed: dict[str, str]
    settings: dict[str, Any]
    precision: Annotated[float, Field(gt=0, le=1)] | None
    token_use: _TokenUse | None
    nearest: NearestSection | None
    calibration: CalibrationSection | None
    cascade: CascadeSection | None
    memory: MemorySection | None


def state_of(contents: Contents) -> dict[str, Any]:
    book = contents.codebook
    labels = [
        {"name": name, "definition": meaning} for name, meaning in zip(book.labels, book.definitions, strict=True)
    ]
    for label, parent in zip(labels, book.parents, strict=False):
        label["parent"] = parent
    return {
        "format": CLASSIFIER,
        "version": VERSION,
        "model": contents.model,
        "same_models": list(contents.same_models),
        "inputs": list(book.inputs.names),
        "instructions": contents.instructions,
        # A list keeps its order through tools that sort an object's keys.
        "labels": labels,
        "renamed": dict(book.renamed),
        "rules": list(book.rules),
        "examples": contents.examples,
        **{name: getattr(book, name) for name in SWITCHES},
        "settings": {name: value for name, value in contents.settings.items() if name in GENERATION_SETTINGS},
        "precision": contents.precision,
        "token_use": asdict(contents.token_use) if contents.token_use else None,
        "nearest": NearestSection.of(contents.nearest).model_dump() if contents.nearest else None,
        "calibration": CalibrationSection.of(contents.calibration).model_dump() if contents.calibration else None,
        "cascade": CascadeSection.of(contents.cascade).model_dump() if contents.cascade else None,
        "memory": MemorySection.of(contents.memory).model_dump() if contents.memory else None,
    }


def contents_of(state: Any, embedder: EmbedderLike = None) -> Contents:
    """Raises SavedFileError, or EmbedderError if the file's embedder cannot be had."""
    check_header(state, CLASSIFIER)
    # DSPy adds "metadata" when it writes the file.
    file = parsed(_File, upgraded({name: value for name, value in state.items() if name != "metadata"}))
    if unknown := file.settings.keys() - GENERATION_SETTINGS:
        raise SavedFileError(f"damaged at settings: {short_list(sorted(unknown))} cannot be set from a file")
    has_parents = any(label.parent for label in file.labels)
    try:
        codebook = Codebook(
            labels=tuple(label.name for label in file.labels),
            definitions=tuple(label.definition for label in file.labels),
            rules=tuple(file.rules),
            renamed=tuple(sorted(file.renamed.items())),
            inputs=Inputs.named(file.inputs),
            parents=tuple(label.parent or label.name for label in file.labels) if has_parents else (),
            **{name: getattr(file, name) for name in SWITCHES},
        )
    except DataError as error:
        raise SavedFileError(f"damaged: {error}") from None
    check_examples("examples", file.examples, codebook, codebook.labels)
    check_known("renamed", file.renamed.values(), codebook.labels)
    return Contents(
        model=file.model,
        same_models=tuple(file.same_models),
        instructions=file.instructions,
        codebook=codebook,
        examples=file.examples,
        settings=dict(file.settings),
        precision=file.precision,
        nearest=file.nearest.restored(codebook, embedder) if file.nearest else None,
        calibration=file.calibration.restored(codebook.multi_label, embedder) if file.calibration else None,
        cascade=file.cascade.restored(codebook.multi_label, embedder) if file.cascade else None,
        token_use=TokenUse(**file.token_use.model_dump()) if file.token_use else None,
        memory=file.memory.restored(codebook.labels) if file.memory else None,
    )
