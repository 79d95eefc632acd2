"""Options that shape a compile."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ..errors import DataError, check_choice
from .file_options import Columns, Label
from .model_options import HOSTED, Model, embedder_named
from .options import option

METHODS = {
    "codebook": "CodebookSearch",
    "calibrate": "Calibrate",
    "ape": "APE",
    "opro": "OPRO",
    "ape-opro": "APEOPRO",
    "protegi": "ProTeGi",
    "ampo": "AMPO",
}
_ROWS_A_LABEL = 8


@dataclass
class Search:
    label: Label = None
    multi_label: Annotated[bool, option("File", "A row may have several labels, or none.", "--multi-label")] = False
    labels: Annotated[
        Path | None, option("File", "A table of all the labels: name, and perhaps description and parent.")
    ] = None
    instructions: Annotated[str | None, option("Search", "The seed prompt's instructions.")] = None
    catch_all: Annotated[str | None, option("Search", "A label for rows that fit no other; they need review.")] = None
    label_style: Annotated[str, option("Search", "hyphen, number or letter.")] = "hyphen"
    chain_of_thought: Annotated[bool, option("Search", "Have the model reason first.", "--chain-of-thought")] = False
    per_label: Annotated[
        int | None, option("Search", "The most rows of a label that the model is asked about.", min=1)
    ] = None
    share: Annotated[
        list[str] | None, option("Search", "A label's share of traffic, as LABEL=0.05; repeat it. Default: the file's.")
    ] = None
    test_rows: Annotated[
        int | None,
        option("Search", "The most rows to hold out; never over half. Default: 200, or folds of a small file.", min=0),
    ] = None
    depth: Annotated[int | None, option("Search", "Rounds (default: 5); for codebook, rules to try.")] = None
    breadth: Annotated[int | None, option("Search", "Candidates a round. Default: 5.")] = None
    selector: Annotated[str | None, option("Search", "race, halving, ucb or full. Default: race.")] = None
    max_demos: Annotated[int | None, option("Search", "The most examples; 0 keeps training text out.")] = None
    max_prompt_tokens: Annotated[int | None, option("Search", "Add examples up to this. Default: 1500.")] = None
    precision: Annotated[float | None, option("Search", "Wanted among rows that need no review, such as 0.9.")] = None
    embedder: Annotated[
        str | None, option("Search", "A Hugging Face model, openai/ and a hosted one, or 'none'. Default: MiniLM.")
    ] = None
    as_published: Annotated[bool, option("Search", "Use the paper's settings.", "--as-published")] = False
    prompt_model: Annotated[str | None, option("Model", "The model that writes prompts. Default: --model.")] = None
    prompt_api_base: Annotated[str | None, option("Model", "Its server, or 'none'. Default: --api-base.")] = None
    prompt_price: Annotated[str | None, option("Model", "Its price, as IN,OUT.")] = None

    def taxonomy(self, columns: Columns) -> Any:
        from ..tasks.taxonomy import read_labels

        return self.labels and read_labels(self.labels, encoding=columns.encoding)

    def task(self, files: list[Path], columns: Columns) -> Any:
        return columns.task(files, self.label, self.taxonomy(columns), self.multi_label)

    @property
    def hosted_embedder(self) -> str | None:
        """Any other is found from a saved file, and may differ from the one that is now asked for."""
        return self.embedder if self.embedder and self.embedder.startswith(HOSTED) else None

    @property
    def shape(self) -> dict[str, Any]:
        """Arguments for `Classifier`."""
        shape = {name: getattr(self, name) for name in ("catch_all", "label_style", "chain_of_thought", "multi_label")}
        return shape | ({"instructions": self.instructions} if self.instructions else {})

    def program(self, task: Any) -> Any:
        from ..studies.holdout import seed_program

        return seed_program(task, **self.shape)

    def prompt_lm(self, model: Model) -> Any:
        if not self.prompt_model:
            return None
        base = None if self.prompt_api_base == "none" else self.prompt_api_base or model.api_base
        key = model.api_key if base == model.api_base else os.environ.get("LABELWRIGHT_PROMPT_API_KEY")
        own: dict[str, Any] = {"model": self.prompt_model, "api_base": base, "api_key": key, "price": self.prompt_price}
        own["reasoning_effort"] = None
        return Model(**vars(model) | own).lm()

    @property
    def rows_a_label(self) -> int:
        """For the methods that learn only from rows that the model is asked about, and for comparisons."""
        return self.per_label or _ROWS_A_LABEL

    def label_shares(self) -> dict[str, float] | None:
        try:
            shares = {label: float(number) for label, number in (each.rsplit("=", 1) for each in self.share or [])}
        except ValueError:
            raise DataError(f"each --share must look like fraud=0.05; got {self.share}") from None
        return shares or None

    def optimizers(self, methods: list[str], model: Model, **common: Any) -> dict[str, Any]:
        """Each method with those of the options that it has. An option that none of them has is an error."""
        from .. import optimizers

        names = ("depth", "breadth", "selector", "max_demos", "max_prompt_tokens", "precision", "embedder")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.embedder:
            given["embedder"] = embedder_named(self.embedder, model)
        unused = [*given, "as_published"] if self.as_published else list(given)
        built = {}
        for method in methods:
            kind = getattr(optimizers, METHODS[check_choice("--method", method, METHODS)])
            has = {*kind().get_params(), *dir(kind)}
            unused = [name for name in unused if name not in has]
            build = kind.as_published if self.as_published and "as_published" in has else kind
            built[method] = build(**{name: value for name, value in given.items() if name in has}, **common)
        if unused:
            raise DataError(f"--{unused[0].replace('_', '-')} does not apply to --method {' or '.join(methods)}")
        return built
