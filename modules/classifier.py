"""The classifier: a DSPy predictor with its own lean prompt."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import dspy

from ..errors import DataError, SavedFileError
from ..lms.calls import Call
from ..lms.dspy_private import open_trace
from ..lms.embedders import EmbedderLike
from ..lms.journal import digest
from ..lms.tracked import TrackedLM, call_to, endpoint_behind, require_lm
from ..tasks.annotations import label_lists
from ..tasks.labels import as_text, check_labels, fold, label_entries, short_list, tidy_label
from ..tasks.schema import Inputs
from ..tasks.targets import Target, plain
from .decision.calibration import Calibration
from .decision.cascade import Cascade
from .decision.monitor import Monitor
from .export import Export
from .memory import Memory
from .programs import clone
from .questions.codebook import Codebook
from .questions.nearest import Nearest
from .questions.prompt import Demo, Prompt, prompt_for
from .questions.settings import answer_settings
from .relabelling import Change, relabelled
from .saved import files
from .saved.form import Contents, contents_of, state_of
from .shipped import Shipped
from .shortcut import Shortcut
from .stages import Notices, Stages, Taken
from .token_use import TokenUse


def _signature(instructions: str, codebook: Codebook) -> Any:
    names = [name if name.isidentifier() and name[0] != "_" else None for name in codebook.inputs.names]
    fields = {name or f"input_{place}": dspy.InputField() for place, name in enumerate(names, 1)}
    outputs = ["reasoning", codebook.output] if codebook.chain_of_thought else [codebook.output]
    return dspy.Signature(fields | {name: dspy.OutputField() for name in outputs}, instructions)


class Classifier(Shipped, dspy.Predict):
    """Gives a text one label, or several, in one call.

    `classifier(text=...)` returns `label`, `confidence`, `needs_review` and `probabilities`. A multiple-choice row
    adds `options=` and perhaps `passage=`. An unreadable answer has `label=None`; a failed call raises.

    Args:
        labels: The labels, or a mapping from each to its definition. If `read_labels` found parents, a prediction also
            has `parent` and `parent_confidence`.
        instructions: What to do. Teleprompters rewrite this; they cannot touch the label list.
        inputs: The names of a row's texts, such as ["subject", "body"].
        multi_label: Whether a row may have several labels, or none. A prediction then has `labels`, a sorted list.
        rules: Tie-break rules, one sentence each.
        catch_all: A label for rows that fit no other. It is added to the list, and sets `needs_review`.
        label_style: "hyphen", "number" or "letter".
        framing: Whether the fixed text goes in the "user" message or a "system" one.
        chain_of_thought: Whether the model reasons before it answers.
        constrain: Whether to hold the answer to the labels with a response schema.
        probabilities: Whether to ask for every label's probability. `Calibrate` turns this on.

    Attributes:
        precision: The share of right answers wanted among rows that need no review. Later compiles keep it.
        compiled_for, same_models: The model that it was compiled for, and other names of that same model.
    """

    is_blind = False
    """Set while rows are scored, so that none is shown to itself as a nearest example."""

    def __init__(
        self,
        labels: Iterable[Any] | Mapping[Any, str | None],
        instructions: str = "Classify the text.",
        *,
        inputs: Sequence[str] = ("text",),
        multi_label: bool = False,
        rules: Sequence[str] = (),
        catch_all: str | None = None,
        label_style: str = "hyphen",
        framing: str = "user",
        chain_of_thought: bool = False,
        constrain: bool = True,
        probabilities: bool = False,
    ) -> None:
        if isinstance(rules, str):
            raise DataError("rules must be a list, not a single string")
        entries, parents = label_entries(labels), getattr(labels, "parents", None)
        if catch_all is not None:
            catch_all = tidy_label(catch_all)
            same = [label for label, _ in entries if fold(label) == fold(catch_all)]
            if same:
                catch_all = same[0]
            else:
                entries.append((catch_all, ""))
        codebook = Codebook(
            labels=check_labels(label for label, _ in entries),
            definitions=tuple(meaning for _, meaning in entries),
            rules=tuple(rules),
            catch_all=catch_all,
            label_style=label_style,
            framing=framing,
            chain_of_thought=chain_of_thought,
            constrain=constrain,
            probabilities=probabilities or bool(parents),
            parents=tuple(parents.get(label, label) for label, _ in entries) if parents else (),
            inputs=Inputs.named(inputs),
            multi_label=multi_label,
        )
        super().__init__(_signature(instructions, codebook))
        self.codebook = codebook
        self.nearest: Nearest | None = None
        self.precision: float | None = None
        self.compiled_for: str | None = None
        self.same_models: tuple[str, ...] = ()
        self._calibration: Calibration | None = None
        self.token_use: TokenUse | None = None
        self.memory: Memory | None = None
        self._shortcut: Shortcut | None = None
        self._notices = Notices()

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

    @property
    def cascade(self) -> Cascade | None:
        """The distilled student, if there is one."""
        return self._shortcut.cascade if self._shortcut else None

    @cascade.setter
    def cascade(self, cascade: Cascade | None) -> None:
        self._shortcut = Shortcut(cascade, Monitor(cascade.agreement, cascade.local_share)) if cascade else None

    @property
    def monitor(self) -> Monitor | None:
        """How the student's answers have stood up to checks against the model, if it was distilled."""
        return self._shortcut.monitor if self._shortcut else None

    def groups(self) -> dict[str, "Classifier"]:
        """As a `Router` has them. A classifier is its own only group."""
        return {"": self}

    def route(self, group: Any) -> "Classifier":
        return self

    @property
    def training_texts(self) -> int:
        """How many labelled rows' texts its saved file holds."""
        return len(self._examples(self.demos)) + (len(self.nearest.neighbours) if self.nearest else 0)

    def same_model(self, name: str) -> Self:
        """Declare that `name` is the model that it was compiled for, under another prefix or as a dated snapshot."""
        if name not in (self.compiled_for, *self.same_models):
            self.same_models += (name,)
        return self

    @property
    def stamp(self) -> str:
        """Changes with anything but the model that can change an answer."""
        fit, cascade = self.calibration, self.cascade
        parts = [fit and fit.fingerprint, cascade and cascade.least_margins.tolist(), answer_settings(self.config)]
        return digest([self.current_prompt().fingerprint, *parts])

    def relabel(
        self,
        *,
        add: Iterable[Any] | Mapping[Any, str | None] = (),
        rename: Mapping[Any, Any] | None = None,
        merge: Mapping[Any, Iterable[Any]] | None = None,
    ) -> Self:
        """A copy with other labels. Its examples and its fit follow, and labelled rows may keep the old names.

        Until it is compiled again, every row goes to the model and, if it has a `precision`, needs review.

        Args:
            add: New labels, perhaps with their definitions.
            rename: The new name of each label that gets one.
            merge: For each resulting label, the labels that become it.
        """
        change, result = Change.of(self.codebook, add, rename or {}, merge or {}), clone(self)
        if change.added or any(old != new for old, new in change.names.items()):
            result._become(relabelled(self._contents(), change))
            if result._calibration:
                result.calibration = replace(result._calibration, prompt=result.current_prompt().fingerprint)
        return result

    def _examples(self, demos: Iterable[Any]) -> list[tuple[Any, Target]]:
        """The demos that have a label, each with that label as the list spells it."""
        book = self.codebook
        if book.multi_label:
            cells = [(demo, cell) for demo in demos if (cell := demo.get("labels", demo.get("label"))) is not None]
            lists = label_lists([cell for _, cell in cells], book.labels) if cells else []
            return [(demo, book.spelled(tuple(own))) for (demo, _), own in zip(cells, lists, strict=True)]
        labelled = [(demo, label) for demo in demos if (label := as_text(demo.get("label")))]
        return [(demo, label if label in book.labels else book.spelled(label)) for demo, label in labelled]

    def current_prompt(self, signature: Any = None, demos: Any = None) -> Prompt:
        book = self.codebook
        shown = tuple(
            Demo(book.inputs.read(demo).shown, label, as_text(demo.get("reasoning")) if book.chain_of_thought else "")
            for demo, label in self._examples(self.demos if demos is None else demos)
        )
        return prompt_for(book, (signature or self.signature).instructions, shown, self.nearest)

    def stages(self, model: str, signature: Any = None, demos: Any = None, config: Any = None) -> Stages:
        """The classifier as it stands under this model, with what one call overrides."""
        prompt, settings = self.current_prompt(signature, demos), {**self.config, **(config or {})}
        if model in self.same_models:
            model = self.compiled_for or model
        lapse = self._lapse(model, prompt, settings)
        if self._calibration is None and self.compiled_for not in (None, model):
            self._notices.say(f"This classifier was compiled for {self.compiled_for} and runs on {model}.")
        calibration = None if lapse else self._calibration
        stages = Stages(model, prompt, settings, calibration, lapse, self.precision, self._notices, self.is_blind)
        if self._shortcut is None:
            return stages
        if self._shortcut.cascade.teacher == stages.teacher:
            return replace(stages, shortcut=self._shortcut)
        self._notices.say("Every row goes to the model: this is not the model or prompt that taught the student.")
        return stages

    def _lapse(self, model: str, prompt: Prompt, settings: Mapping[str, Any]) -> str | None:
        """Why the calibration, if there is one, does not hold."""
        fit = self._calibration
        if fit is None:
            return None
        if fit.model != model:
            return (
                f"it was compiled for {fit.model} and runs on {model} (if those are one model, say so with "
                "load(..., same_model=True) or --same-model)"
            )
        if fit.prompt != prompt.fingerprint or fit.labels != prompt.codebook.labels:
            return "the prompt is not the one that it was fitted on"
        if answer_settings(fit.settings) != answer_settings(settings):
            return "the generation settings are not the ones that it was fitted on"
        return None

    def forward(self, **inputs: Any) -> dspy.Prediction:
        lm, stages, taken = self._take(inputs)
        route = stages.route(taken)
        if known := stages.known(route):
            return self._traced(taken, known)
        call, offered = self._call(lm, stages, taken)
        response = call.run()
        return self._traced(taken, stages.decide(stages.pending(taken, offered, route), response))

    async def aforward(self, **inputs: Any) -> dspy.Prediction:
        lm, stages, taken = self._take(inputs)
        for embedder in stages.embedders:
            await asyncio.to_thread(taken.embedded.by, embedder)
        route = stages.route(taken)
        if known := stages.known(route):
            return self._traced(taken, known)
        call, offered = self._call(lm, stages, taken)
        response = await call.arun()
        return self._traced(taken, stages.decide(stages.pending(taken, offered, route), response))

    def _take(self, inputs: dict[str, Any]) -> tuple[dspy.BaseLM, Stages, Taken]:
        lm = require_lm(inputs.pop("lm", None) or self.lm)
        stages = self.stages(lm.model, *(inputs.pop(name, None) for name in ("signature", "demos", "config")))
        return lm, stages, stages.take(inputs, lm.ledger if isinstance(lm, TrackedLM) else None)

    def _call(self, lm: dspy.BaseLM, stages: Stages, taken: Taken) -> tuple[Call, tuple[str, ...]]:
        endpoint = endpoint_behind(lm)
        request, key, offered = stages.ask(endpoint, taken)
        return call_to(lm, request, key=key, needs_schema=stages.prompt.lists_labels_in_schema(endpoint)), offered

    def _traced(self, taken: Taken, prediction: dspy.Prediction) -> dspy.Prediction:
        if (trace := open_trace()) is not None:
            outputs = {name: prediction[name] for name in self.signature.output_fields}
            trace.append((self, taken.given, dspy.Prediction(**outputs)))
        return prediction

    def export(self, lm: dspy.BaseLM | None = None) -> Export:
        """The exact request, for use with the `openai` client alone, and a reader for its reply."""
        lm = require_lm(lm or self.lm)
        return Export(self.stages(lm.model), endpoint_behind(lm))

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return state_of(self._contents())

    def _contents(self) -> Contents:
        examples = []
        for demo, label in self._examples(self.demos):
            reasoning = {"reasoning": text} if (text := as_text(demo.get("reasoning"))) else {}
            examples.append({**self.codebook.inputs.kept(demo), **reasoning, "label": plain(label)})
        return Contents(
            model=self.compiled_for,
            same_models=self.same_models,
            instructions=self.instructions,
            codebook=self.codebook,
            examples=examples,
            settings=self.config,
            precision=self.precision,
            nearest=self.nearest,
            calibration=self.calibration,
            cascade=self.cascade,
            token_use=self.token_use,
            memory=self.memory,
        )

    def file_state(self) -> dict[str, Any]:
        """What `save` writes."""
        return self.dump_state()

    @classmethod
    def from_state(cls, state: Any, embedder: EmbedderLike = None) -> Self:
        contents = contents_of(state, embedder)
        return cls(contents.codebook.labels)._become(contents)

    def load_state(self, state: dict[str, Any], *, allow_unsafe_lm_state: bool = False) -> Self:
        """Become the saved classifier. It keeps its LM, and is left as it was on an error."""
        contents = contents_of(state)
        if contents.codebook.multi_label != self.codebook.multi_label:
            raise SavedFileError(f"saved with multi_label={contents.codebook.multi_label}")
        if differing := sorted(set(contents.codebook.labels) ^ set(self.labels)):
            raise SavedFileError(f"saved for other labels; these are on one side only: {short_list(differing)}")
        return self._become(contents)

    def _become(self, contents: Contents) -> Self:
        self.codebook, self.nearest, self.calibration = contents.codebook, contents.nearest, contents.calibration
        self.compiled_for, self.same_models, self.precision = contents.model, contents.same_models, contents.precision
        self.cascade, self.token_use, self.memory = contents.cascade, contents.token_use, contents.memory
        self.reset_signature(contents.instructions)
        self.demos = [dspy.Example(example) for example in contents.examples]
        self.config, self.report = contents.settings, None
        return self

    def save(self, path: str | os.PathLike[str], save_program: bool = False, modules_to_serialize: Any = None) -> None:
        """Write one JSON file, atomically. It holds no key, header or server address."""
        files.write(path, self.file_state(), save_program)

    def load(
        self, path: str | os.PathLike[str], allow_pickle: bool = False, allow_unsafe_lm_state: bool = False
    ) -> None:
        with files.reading(path) as state:
            self.load_state(state)

    def reset_signature(self, instructions: str) -> None:
        self.signature = _signature(instructions, self.codebook)

    def __repr__(self) -> str:
        return f"Classifier({len(self.codebook.labels)} labels, {self.training_texts} examples, {self.instructions!r})"
