import datetime
import os
import re
import shutil
import subprocess
import sys

import dspy
import pytest
from server import Error
from world import CLUES, LABELS, World, always, opaque_rows, rows, scorer

from labelwright import Budget, Classifier, Task, compare
from labelwright.errors import DataError, ModelError
from labelwright.fitting.intervals import paired_gain
from labelwright.lms.cost import dollars
from labelwright.optimizers import APE, OPRO, Calibrate, CodebookSearch
from labelwright.studies import html_report
from labelwright.studies.peers import is_right, with_feedback
from labelwright.studies.plots import frontier

TASK = Task(LABELS, rows(16))
HOSTILE = "</pre></svg><script>document.title='owned'</script><img src=x onerror=alert(1)> $\\bad$"


def test_every_method_meets_the_same_rows_and_a_rerun_is_free(server, program, tmp_path):
    methods = [APE(), CodebookSearch(), dspy.BootstrapFewShot(is_right)]
    options = {"seeds": [0, 1], "grid": {"breadth": [1, 2]}, "run_dir": tmp_path}
    table = compare(program, TASK, methods, **options)
    assert list(table.method[:6]) == [
        "seed prompt",
        "chain of thought",
        "APE",
        "APE",
        "CodebookSearch",
        "BootstrapFewShot",
    ]
    assert len(table) == 12 and table.spent_usd.sum() == pytest.approx(server.usd)
    by_method = table[table.seed == 0].groupby("method").last()
    assert by_method.verdict["CodebookSearch"] == "better" and by_method.verdict["BootstrapFewShot"] == "within noise"
    assert by_method.compile_usd["seed prompt"] == 0 < by_method.compile_usd["BootstrapFewShot"]
    assert (table.gain_low <= table.gain).all() and (table.gain <= table.gain_high).all()
    calls = server.calls
    assert compare(program, TASK, methods, **options).equals(table) and server.calls == calls


def test_a_grid_can_set_the_classifiers_list_style(server, program):
    compare(program, TASK, [APE(depth=1, breadth=1)], grid={"label_style": ["letter"]})
    assert any("\nB. food" in seen.text for seen in server.seen)
    with pytest.raises(DataError, match="deepness"):
        compare(program, TASK, [APE()], grid={"deepness": [1]})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_budget_holds_ours_and_dspys(server, serve, program):
    writer = serve(always("Sort it well."))
    gepa = dspy.GEPA(with_feedback, max_metric_calls=400, reflection_lm=writer.lm())
    table = compare(program, TASK, [gepa, APE(depth=50)], budget=Budget(calls=300))
    assert server.calls + writer.calls <= 300 and writer.calls and table.weighted_f1.notna().iloc[-1]


def test_a_bad_key_inside_a_dspy_teleprompter_is_an_error(server, serve, program):
    gepa = dspy.GEPA(with_feedback, max_metric_calls=40, reflection_lm=serve(lambda seen: Error(401)).lm())
    with pytest.raises(ModelError, match="key was refused"):
        compare(program, TASK, [gepa])


def test_the_volume_at_which_a_dearer_compile_pays(server, program):
    hints, world = " ".join(f"To {clue} means {label}." for label, clue in CLUES.items()), World()
    server.script = lambda seen: world(seen) if seen.row else hints + " Take care." * 20 * ("define each" in seen.text)
    table = compare(program, TASK, [OPRO(depth=1, breadth=1), APE(depth=5, breadth=9)]).set_index("method")
    lean, wordy = table.loc["APE"], table.loc["OPRO"]
    extra = (lean.compile_usd - wordy.compile_usd) * 1000 / (wordy.usd_per_1000_rows - lean.usd_per_1000_rows)
    assert lean.pays_off_against == "OPRO" and lean.pays_off_after_rows == pytest.approx(extra, abs=1)
    assert table.pays_off_after_rows.notna().sum() == 1


def test_a_compile_that_gains_nothing_over_the_seed_never_pays(server, program):
    world = World()
    server.script = lambda seen: world(seen) if seen.row else "Sort the tour with care."
    assert compare(program, TASK, [APE(depth=1)]).pays_off_after_rows.isna().all()


def test_paired_intervals():
    gold = ["a", "b"] * 50
    assert paired_gain(gold, gold, gold) == (0, 0, 0)
    assert paired_gain(gold, ["b", *gold[1:]], gold).verdict == "within noise"
    assert paired_gain(gold, gold, [None] * 20 + gold[20:]).verdict == "worse"
    assert frontier([3, 1, 2, 2], [0.9, 0.5, 0.4, 0.7]) == [1, 3, 0]


@pytest.fixture
def pages(server, tmp_path):
    """A compile with 77 labels and a comparison, with hostile text wherever a user's text can go."""
    labels = [HOSTILE, *(f"a rather long label name, number {number}" for number in range(76))]
    data = [
        dspy.Example(text=f"{HOSTILE * n} {label} {n}", label=label).with_inputs("text")
        for label in labels
        for n in (0, 1)
    ]
    server.script = lambda seen: labels[len(seen.row) % 3] if seen.row else f"Sort. {HOSTILE[:30]}"
    program = Classifier(labels, HOSTILE)
    compiled = APE(depth=1, breadth=1).compile(program, trainset=data[::2], testset=data[1::2])
    table = compare(
        program, Task(labels, data), {HOSTILE: APE(depth=1, breadth=1)}, test_rows=9, chain_of_thought=False
    )
    for name, result in [("compile", compiled), ("comparison", table)]:
        html_report(result).save(tmp_path / f"{name}.html")
    return [tmp_path / "compile.html", tmp_path / "comparison.html"]


def test_pages_stand_alone_and_show_hostile_text_as_text(pages):
    for page in pages:
        text = page.read_text()
        assert "<script" not in text and "<img" not in text and "&lt;script&gt;" in text
        assert not re.search(r"""(?:src|href)=["'](?!#)""", text)
        assert text.index('class="verdict"') < text.index("<h2>")


def test_a_notebook_gets_a_sandboxed_frame(server, program):
    shown = html_report(CodebookSearch(steps=["definitions"]).compile(program, trainset=rows()))._repr_html_()
    assert shown.startswith("<iframe sandbox srcdoc=") and shown.count("<") == 2
    assert "- - hike\n" in shown and "+ - hike: climb means hike" in shown


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_pages_in_a_browser(pages, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (sys.platform == "linux" and os.geteuid() == 0)
    for page in pages:
        command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / page.stem}", page.as_uri()]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        assert re.search(r"<title>labelwright: (APE|comparison)</title>", shown) and "<script" not in shown
        assert ("<svg" in shown) == (page.stem == "comparison") and "weighted F1" in shown


def test_the_report_answers_a_manager_first(server, program):
    server.script, shares = scorer(signal=2, noise=1), dict.fromkeys(LABELS, 1)
    optimizer = Calibrate(precision=0.9, label_shares=shares, embedder=None)
    report = optimizer.compile(program, trainset=opaque_rows(75), testset=opaque_rows(25, start=100)).report
    top, _, rest = html_report(report).html.partition("<h2>")
    figures = [f"{report.held_out_after.accuracy:.0%}", f"{report.review_share:.0%}", dollars(report.usd_per_1000_rows)]
    assert re.findall(r"<div><b>(.*?)</b>", top) == figures
    assert "openai/gpt-4o-mini" in top and datetime.date.today().isoformat() in top
    assert rest.count("<svg") == 1 and f"review below {report.review_below:.2f}" in rest and "<h3>Before" not in rest
    server.script = World(vary=True)
    assert "Score against spend" in html_report(APE(selector="full").compile(program, trainset=rows())).html
