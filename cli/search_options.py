"""Options that shape a compile."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

from ..errors import DataError
from .model_options import Model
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


@dataclass
class Search:
    label: Annotated[str, option("File", "The column with the label.")] = "label"
    instructions: Annotated[str | None, option("Search", "The seed prompt's instructions.")] = None
    catch_all: Annotated[str | None, option("Search", "A label for rows that fit no other; they need review.")] = None
    label_style: Annotated[str, option("Search", "hyphen, number or letter.")] = "hyphen"
    chain_of_thought: Annotated[bool, option("Search", "Have the model reason first.", "--chain-of-thought")] = False
    per_label: Annotated[int, option("Search", "Training rows a label.", min=1)] = 8
    test_rows: Annotated[int, option("Search", "The most rows to hold out; never over half.", min=0)] = 200
    depth: Annotated[int | None, option("Search", "Rounds. Default: 5.")] = None
    breadth: Annotated[int | None, option("Search", "Candidates a round. Default: 5.")] = None
    selector: Annotated[str | None, option("Search", "race, halving, ucb or full. Default: race.")] = None
    max_demos: Annotated[int | None, option("Search", "The most examples; 0 keeps training text out.")] = None
    max_prompt_tokens: Annotated[int | None, option("Search", "Add examples up to this. Default: 1500.")] = None
    precision: Annotated[float | None, option("Search", "Wanted among rows that need no review, such as 0.9.")] = None
    as_published: Annotated[bool, option("Search", "Use the paper's settings.", "--as-published")] = False
    prompt_model: Annotated[str | None, option("Model", "The model that writes prompts. Default: --model.")] = None
    prompt_api_base: Annotated[str | None, option("Model", "Its server, or 'none'. Default: --api-base.")] = None
    prompt_price: Annotated[str | None, option("Model", "Its price, as IN,OUT.")] = None

    def program(self, task: Any) -> Any:
        from ..studies.holdout import seed_program

        shape = {name: getattr(self, name) for name in ("catch_all", "label_style", "chain_of_thought")}
        return seed_program(task, self.instructions, **shape)

    def prompt_lm(self, model: Model) -> Any:
        if not self.prompt_model:
            return None
        base = None if self.prompt_api_base == "none" else self.prompt_api_base or model.api_base
        key = model.api_key if base == model.api_base else os.environ.get("LABELWRIGHT_PROMPT_API_KEY")
        own: dict[str, Any] = {"model": self.prompt_model, "api_base": base, "api_key": key, "price": self.prompt_price}
        return Model(**vars(model) | own).lm()

    def optimizer(self, method: str, *, strict: bool = True, **common: Any) -> Any:
        """With `strict`, an option that the method does not have is an error."""
        from .. import optimizers
        from ..errors import check_choice

        kind = getattr(optimizers, METHODS[check_choice("--method", method.lower(), METHODS)])
        names = ("depth", "breadth", "selector", "max_demos", "max_prompt_tokens", "precision")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        has = {*kind().get_params(), *dir(kind)}
        if strict and (extra := [name for name in [*given, *["as_published"] * self.as_published] if name not in has]):
            raise DataError(f"--{extra[0].replace('_', '-')} does not apply to --method {method}")
        build = kind.as_published if self.as_published and "as_published" in has else kind
        return build(**{name: value for name, value in given.items() if name in has}, **common)
