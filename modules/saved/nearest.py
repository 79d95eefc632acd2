"""The section for nearest examples."""

from typing import Self

from ...errors import SavedFileError
from ...lms.embedders import EmbedderLike
from ...tasks.targets import from_plain, plain
from ..questions.codebook import Codebook
from ..questions.nearest import Nearest, Neighbour
from .pieces import Count, Example, Packed, Pin, Section, check_examples, check_known


class NearestSection(Section):
    count: Count
    shortlist: Count | None
    clip: Count
    labels: list[str]
    examples: list[Example]
    embedder: Pin | None
    vectors: Packed | None

    @classmethod
    def of(cls, nearest: Nearest) -> Self:
        return cls(
            count=nearest.count,
            shortlist=nearest.shortlist,
            clip=nearest.clip,
            labels=list(nearest.labels),
            examples=[{**neighbour.inputs, "label": plain(neighbour.label)} for neighbour in nearest.neighbours],
            embedder=Pin.of(nearest.embedder) if nearest.embedder else None,
            vectors=None if nearest.vectors is None else Packed.of(nearest.vectors),
        )

    def restored(self, codebook: Codebook, embedder: EmbedderLike) -> Nearest:
        check_known("nearest.labels", self.labels, codebook.labels)
        check_examples("nearest.examples", self.examples, codebook, self.labels)
        if not self.examples or len(set(self.labels)) < len(self.labels) or bool(self.embedder) != bool(self.vectors):
            raise SavedFileError("damaged at nearest: it needs examples, distinct labels, and vectors with an embedder")
        if self.shortlist and codebook.multi_label:
            raise SavedFileError("damaged at nearest: there is no shortlist with multi_label")
        rows = len(self.examples) + len(self.labels)
        return Nearest(
            inputs=codebook.inputs,
            neighbours=tuple(
                Neighbour(codebook.inputs.kept(each), from_plain(each["label"])) for each in self.examples
            ),
            labels=tuple(self.labels),
            count=self.count,
            shortlist=self.shortlist,
            clip=self.clip,
            embedder=self.embedder.embedder(embedder) if self.embedder else None,
            vectors=self.vectors.array("nearest.vectors", rows, None) if self.vectors else None,
        )
