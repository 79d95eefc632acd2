"""What the studies share: `python examples/NAME.py rows.csv [--model ...]`, with the options of the command line."""

from dataclasses import dataclass
from pathlib import Path

import dspy
import typer

from labelwright import compare
from labelwright.cli.file_options import Columns
from labelwright.cli.model_options import Caps, Model
from labelwright.cli.options import with_groups
from labelwright.cli.search_options import Search
from labelwright.studies import html_report


@dataclass
class Study:
    name: str
    task: object
    program: dspy.Module
    common: dict
    """Arguments for every teleprompter."""
    options: dict
    """Arguments for `compare`."""

    def compare(self, teleprompters, **options):
        """Run a comparison that can be resumed, and write its report."""
        table = compare(self.program, self.task, teleprompters, run_dir=f"{self.name}.run", **self.options, **options)
        html_report(table).save(f"{self.name}.html")
        return table

    def published(self, *methods):
        """The methods as in the papers, at another depth or breadth if one was asked for."""
        known = {method: vars(method()) for method in methods}
        return [m.as_published(**{k: v for k, v in self.common.items() if k in known[m]}) for m in methods]


def run(study):
    """Call `study` with a `Study` made from the command line, and print what it returns."""

    @with_groups
    def command(file: Path, columns: Columns, search: Search, model: Model, caps: Caps):
        task, size = search.task([file], columns), {"depth": search.depth, "breadth": search.breadth}
        common = {"prompt_model": search.prompt_lm(model), "num_threads": model.threads}
        common |= {name: value for name, value in size.items() if value}
        options = {"per_label": search.rows_a_label, "test_rows": search.test_rows, "budget": caps.budget()}
        with dspy.context(lm=model.lm()):
            print(study(Study(study.__name__, task, search.program(task), common, options)).round(4).to_string())

    typer.run(command)
