"""`compile` beyond its labelled rows: from a taxonomy alone, and on unlabelled rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from ..errors import DataError
from .file_options import Columns
from .model_options import Caps, Model, embedder_named
from .options import option
from .search_options import Search


@dataclass
class Distilling:
    unlabelled: Annotated[
        Path | None, option("Distill", "Rows with no label, from which to learn to answer most rows with no call.")
    ] = None
    agreement: Annotated[
        float | None, option("Distill", "The share of rows on which it must match the model. Default: 0.95.")
    ] = None

    def optimizer(self, settings: dict[str, Any]) -> Any:
        """A `Distill` with those of another teleprompter's settings that it has too; None without --unlabelled."""
        from ..optimizers import Distill

        if self.unlabelled is None:
            if self.agreement is not None:
                raise DataError("--agreement needs --unlabelled")
            return None
        shared = ("embedder", "label_shares", "seed", "num_threads")
        options = {name: value for name, value in settings.items() if name in shared}
        if self.agreement is not None:
            options["agreement"] = self.agreement
        return Distill(**options)


def distilled(distill: Any, first: Any, compiled: Any, rows: Any, train: Any, test: Any) -> Any:
    """`compiled` after `distill`, within what `first` left of the budget, with one report for both."""
    from ..lms.budget import with_defaults
    from ..lms.inheritance import Inheriting

    before, folder = compiled.report, Path(first.run_dir)
    distill.budget = with_defaults(first.budget).less(before.cost.total, before.seconds)
    name = distill.run_name(compiled, trainset=train, unlabelled=rows(), testset=test)
    distill.run_dir = Inheriting(folder / f"distill-{name}", (folder,))
    result = distill.compile(compiled, trainset=train, unlabelled=rows(), testset=test)
    after = result.report
    is_distilled = after.bill is not None and not after.rejected
    result.report = replace(
        before,
        stop_reason=after.stop_reason if after.stop_reason in ("budget", "interrupted") else before.stop_reason,
        cost=before.cost.plus(after.cost),
        seconds=before.seconds + after.seconds,
        bill=after.bill if is_distilled else before.bill,
        held_out_after=(is_distilled and after.held_out_after) or before.held_out_after,
        distillation=None if after.rejected else after.distillation,
        groups={
            name: replace(each, distillation=after.groups[name].distillation) for name, each in before.groups.items()
        },
        warnings=[*before.warnings, *after.warnings],
    )
    return result


def from_taxonomy(
    columns: Columns,
    search: Search,
    model: Model,
    caps: Caps,
    distilling: Distilling,
    seed: int,
    root: Path,
    earlier: Any,
) -> Any:
    """The seed classifier of `--labels`, or the `earlier` one, distilled if there are unlabelled rows."""
    from ..modules.classifier import Classifier

    if not search.labels and not earlier:
        raise DataError("give a file of labelled rows, or --labels")
    needs_rows = ("depth", "breadth", "selector", "max_demos", "max_prompt_tokens", "precision", "per_label", "share")
    given = [name for name in needs_rows if getattr(search, name) is not None] + (
        ["group"] if columns.group and not earlier else []
    )
    if given:
        raise DataError(f"--{given[0].replace('_', '-')} needs a file of labelled rows")
    program = earlier or Classifier(search.taxonomy(columns), inputs=list(columns.inputs().texts), **search.shape)
    settings = {"seed": seed, "num_threads": model.threads}
    if search.embedder:
        settings["embedder"] = embedder_named(search.embedder, model)
    distill = distilling.optimizer(settings)
    if distill is None or distilling.unlabelled is None:
        return program
    program.set_lm(model.lm())
    table = columns.table(distilling.unlabelled)
    distill.budget = caps.budget()
    distill.run_dir = root / distill.run_name(program, unlabelled=columns.rows(table, program))
    return distill.compile(program, unlabelled=columns.rows(table, program))
