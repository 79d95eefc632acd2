"""Groups of options that several commands share. Imports are deferred so that `--help` stays quick."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from ..errors import DataError

METHODS = {
    "codebook": "CodebookSearch",
    "calibrate": "Calibrate",
    "ape": "APE",
    "opro": "OPRO",
    "ape-opro": "APEOPRO",
    "protegi": "ProTeGi",
    "ampo": "AMPO",
}


def option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters, and hand the command the dataclasses."""
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {name: kind for name, kind in hints.items() if is_dataclass(kind)}
    own = [each for name, each in inspect.signature(command).parameters.items() if name not in groups]
    grouped = {name: inspect.signature(kind).parameters for name, kind in groups.items()}
    flat = [*own, *(each for fields in grouped.values() for each in fields.values())]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {name: groups[name](**{key: values.pop(key) for key in fields}) for name, fields in grouped.items()}
        command(**values, **built)

    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


@dataclass
class Columns:
    text: Annotated[str, option("File", "The column with the text, or the question.")] = "text"
    options: Annotated[
        list[str] | None, option("File", "Multiple choice: the column with the options; or repeat it, one an option.")
    ] = None
    passage: Annotated[str | None, option("File", "Multiple choice: the column with the passage.")] = None
    group: Annotated[str | None, option("File", "A column whose every value has its own labels and prompt.")] = None
    encoding: Annotated[str, option("File", "The file's text encoding.")] = "utf-8"

    def task(self, path: Path, label: str) -> Any:
        from ..tasks.task import Task

        return Task.from_file(path, label=label, **{**vars(self), "options": self.options or ()})


@dataclass
class Model:
    model: Annotated[
        str | None,
        option("Model", "Such as openai/gpt-4o-mini, or local/ and a Hugging Face name or folder. Default: embedded."),
    ] = None
    api_base: Annotated[
        str | None, option("Model", "An OpenAI-compatible server, such as http://localhost:8000/v1.")
    ] = None
    api_key: Annotated[str | None, option("Model", "The key for that server.", envvar="LABELWRIGHT_API_KEY")] = None
    price: Annotated[str | None, option("Model", "Dollars for a million tokens, as IN,OUT.")] = None
    requests_per_minute: Annotated[float | None, option("Model", "Send no more than this to a model.")] = None
    tokens_per_minute: Annotated[float | None, option("Model", "Send no more than this to a model.")] = None
    timeout: Annotated[float | None, option("Model", "Seconds to wait for a reply.")] = None
    threads: Annotated[int, option("Model", "Calls in flight.", min=1)] = 16

    def lm(self) -> Any:
        import dspy

        from ..lms.local import DEFAULT_MODEL, local_lm
        from ..lms.prices import with_limits, with_price

        name = self.model or f"local/{DEFAULT_MODEL}"
        if self.api_base and not self.model:
            raise DataError("--api-base needs --model, the server's name for the model")
        if self.api_base or name.startswith("local/"):
            os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        if name.startswith("local/"):
            lm = local_lm(name.removeprefix("local/"))
        elif self.api_base:
            # The key is always given, so that OPENAI_API_KEY is never sent to another server by accident.
            name = name if name.startswith(("openai/", "hosted_vllm/")) else f"hosted_vllm/{name}"
            lm = dspy.LM(name, "chat", api_base=self.api_base, api_key=self.api_key or "none", timeout=self.timeout)
        else:
            lm = dspy.LM(name, timeout=self.timeout)
        if self.price:
            try:
                read, written = map(float, self.price.split(","))
            except ValueError:
                raise DataError(f"a price is two numbers, such as 0.15,0.60; got {self.price!r}") from None
            lm = with_price(lm, input=read, output=written)
        return with_limits(lm, requests_per_minute=self.requests_per_minute, tokens_per_minute=self.tokens_per_minute)


@dataclass
class Caps:
    max_usd: Annotated[float | None, option("Budget", "Never spend more dollars than this.")] = None
    max_tokens: Annotated[int | None, option("Budget", "Never use more tokens than this.")] = None
    max_calls: Annotated[int | None, option("Budget", "Never make more calls than this.")] = None
    max_seconds: Annotated[float | None, option("Budget", "Stop after this long.")] = None

    def budget(self) -> Any:
        from ..lms.budget import Budget

        caps = {name.removeprefix("max_"): cap for name, cap in vars(self).items() if cap is not None}
        return Budget(**caps) if caps else None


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


def check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse, before any work, outputs that would overwrite an input or each other, or that cannot be written."""
    taken = list(inputs)
    for path in filter(None, outputs):
        if any(
            path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
            for other in taken
        ):
            raise DataError(f"{path} would overwrite another of this command's files; choose another name")
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise DataError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")
        taken.append(path)
