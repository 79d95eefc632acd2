"""What the sections of a saved file are made of."""

import base64
import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...errors import RowError, SavedFileError
from ...lms.embedders import Embedder, EmbedderLike, pinned
from ...tasks.labels import short_list
from ..questions.codebook import Codebook

Count = Annotated[int, Field(ge=1)]
Example = dict[str, str | list[str] | dict[str, str]]
"""A row's inputs, its label and perhaps its reasoning."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


Kind = TypeVar("Kind", bound=Section)


def parsed(kind: type[Kind], value: Any, *place: str) -> Kind:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise SavedFileError(f"damaged at {'.'.join(map(str, [*place, *first['loc']]))}: {first['msg']}") from None


def check_known(place: str, named: Iterable[Any], labels: Iterable[str]) -> None:
    if gone := sorted(set(map(str, named)) - set(labels)):
        raise SavedFileError(f"damaged at {place}: {short_list(map(repr, gone))} is not among the labels")


def check_examples(place: str, examples: list[Example], codebook: Codebook, labels: Iterable[str]) -> None:
    given_labels = [example.get("label") for example in examples]
    if any(isinstance(each, list) != codebook.multi_label for each in given_labels):
        raise SavedFileError(f"damaged at {place}: a label must be a list with multi_label, and only then")
    check_known(place, (name for each in given_labels for name in (each if isinstance(each, list) else [each])), labels)
    inputs = codebook.inputs
    for number, example in enumerate(examples):
        given = {name: value for name, value in example.items() if name not in ("label", "reasoning")}
        try:
            inputs.check(dict.fromkeys(inputs.names, "") | given)
            inputs.read(given)
        except RowError as error:
            raise SavedFileError(f"damaged at {place}.{number}: {error}") from None


class Packed(Section):
    """An array, as little-endian floats in base64."""

    type: Literal["float16", "float32"]
    shape: list[Count]
    data: str

    @classmethod
    def of(cls, values: NDArray[np.floating], kind: Literal["float16", "float32"] = "float16") -> Self:
        data = values.astype(np.dtype(kind).newbyteorder("<")).tobytes()
        return cls(type=kind, shape=list(values.shape), data=base64.b64encode(data).decode())

    def array(self, place: str, *shape: int | None) -> NDArray[np.float32]:
        """The values, if they have this shape. None stands for any length."""
        values = np.frombuffer(base64.b64decode(self.data), np.dtype(self.type).newbyteorder("<"))
        fits = len(shape) == len(self.shape) and all(n in (None, own) for n, own in zip(shape, self.shape, strict=True))
        if not fits or len(values) != math.prod(self.shape) or not np.isfinite(values).all():
            raise SavedFileError(f"damaged at {place}: its numbers do not fit the rest of the file")
        return values.reshape(self.shape).astype(np.float32)


class Pin(Section):
    """Which embedder made some vectors."""

    kind: Literal["ngrams", "onnx", "sentence-transformers", "dspy"]
    model: str
    revision: str | None

    @classmethod
    def of(cls, embedder: Embedder) -> Self:
        return cls.model_validate(dict(zip(cls.model_fields, embedder.pin, strict=True)))

    def embedder(self, given: EmbedderLike) -> Embedder:
        return pinned(self.kind, self.model, self.revision, given)
