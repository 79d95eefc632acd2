"""What sets each of the papers' methods apart."""

import re

import dspy
import pytest
from conftest import ROOT
from server import Error, Reply
from sklearn.metrics import f1_score
from world import LABELS, SEED, World, rows

from labelwright import Classifier
from labelwright.optimizers import AMPO, APE, APEOPRO, OPRO, Optimizer, ProTeGi
from labelwright.optimizers.ampo import read_patterns
from labelwright.optimizers.branches import Branched, branch_in
from labelwright.optimizers.search.optimizer import CompileWarning
from labelwright.optimizers.search.proposals import tidy_reply

pytestmark = pytest.mark.filterwarnings("ignore:AMPO validates")


def asked(server, phrase=""):
    return [seen for seen in server.seen if seen.row is None and phrase in seen.text]


def test_ape_sees_no_scores_and_no_rows(server, program):
    APE(depth=2).compile(program, trainset=rows())
    assert len(asked(server)) == 10 and not asked(server, "Score") and not asked(server, "Outing")


def test_opro_asks_for_definitions_then_shows_the_top_three_worst_first(server, program):
    server.script = World(vary=True)
    OPRO(depth=3, breadth=2).compile(program, trainset=rows())
    first, last = asked(server)[0].text, asked(server)[-1].text
    assert "define each label" in first and "Score" not in first and not asked(server, "Outing")
    scores = [int(score) for score in re.findall(r"Score: (\d+)", last)]
    assert len(scores) == 3 and scores == sorted(scores) and scores[0] < scores[-1]


def test_ape_opro_paraphrases_once_then_uses_scores(server, program):
    table = APEOPRO(depth=3).compile(program, trainset=rows()).report.candidates
    assert table.groupby("round").origin.first().tolist() == ["seed", "paraphrase", "from scores", "from scores"]


@pytest.mark.parametrize("method", [APE, OPRO, APEOPRO])
def test_as_published_scores_ten_rounds_of_ten_on_every_row(method, server, program):
    server.script = World(vary=True)
    report = method.as_published().compile(program, trainset=rows(1)).report
    assert report.metric == "macro_f1" and report.candidates.score.notna().sum() == 101 and report.stop_reason == "done"


def test_a_perfect_score_ends_the_search(server, program):
    assert APE(depth=9).compile(program, trainset=rows(4)).report.stop_reason == "perfect"


@pytest.mark.parametrize("per_label", [5, 500])
def test_protegi_critiques_real_errors(per_label, server, program):
    report = ProTeGi(depth=1, breadth=4).compile(program, trainset=rows(per_label)).report
    assert set(report.candidates.origin) == {"seed", "rewrite", "paraphrase"} and len(report.candidates) == 5
    assert list(report.notes.kind) == ["critique"] * 2 and report.best_score > report.seed_score
    shown = re.findall(r"Answer given: (\w+)\nRight label: (\w+)", asked(server, "with the critique")[0].text)
    assert len(shown) == 4 and all(given != right for given, right in shown)


def test_protegi_as_published_paraphrases_twice_and_samples_down(server, program):
    server.script = World(vary=True)
    table = ProTeGi.as_published(depth=1).compile(program, trainset=rows(8)).report.candidates
    assert table.origin.value_counts().to_dict() == {"paraphrase": 8, "rewrite": 4, "seed": 1}
    assert (table.rows[1:] > 0).sum() == 10 and table.score[1:].notna().sum() == 3


FAULTLESS = [row for row in rows(9) if row.label == "boat"]


def test_ampo_asks_for_no_cause_without_errors(server, program):
    assert AMPO.as_published().compile(program, trainset=FAULTLESS).report.stop_reason == "no_errors"
    assert not asked(server)


def test_protegi_as_published_goes_on_at_a_perfect_score_and_asks_for_no_critique(server, program):
    server.script = World(vary=True)
    report = ProTeGi.as_published(depth=3).compile(program, trainset=FAULTLESS).report
    assert report.stop_reason == "done" and set(report.candidates.dropna(subset="score")["round"]) == {0, 1, 2, 3}
    assert asked(server) == asked(server, "in different words")


def test_opro_and_ape_opro_as_published_share_one_meta_prompt_that_asks_for_definitions(server, program):
    server.script = World(vary=True)
    for method in (OPRO, APEOPRO):
        method.as_published(depth=3, breadth=2).compile(program, trainset=rows())
    meta = [seen.text for seen in asked(server) if "in different words" not in seen.text]
    assert len(meta) == 6 + 4 and len({text.rpartition("\n\n")[2] for text in meta}) == 1
    assert all("define each label" in text and f"Instruction: {SEED}" not in text for text in meta)
    assert [text.count("Score:") for text in meta] == [0, 0, 2, 2, 3, 3, 2, 2, 3, 3]


def test_ape_as_published_shows_the_labels_and_paraphrases_only_the_last_round(server, program):
    server.script = World(vary=True)
    table = APE.as_published(depth=3, breadth=2).compile(program, trainset=rows()).report.candidates
    assert len(asked(server)) == 6 and all("- boat\n- food" in seen.text for seen in asked(server))
    assert len(asked(server, SEED)) == 2
    assert table["round"][table.parent[1:]].tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("build", [AMPO, AMPO.as_published])
def test_ampo_analyzes_failures_together_and_summarizes_beside_the_instruction(build, server, program):
    build(depth=1, patterns=4).compile(program, trainset=rows(12), valset=rows(start=20))
    (analysis,), (summary,) = asked(server, "with the causes"), asked(server, "with the patterns")
    assert analysis.text.count("Right label:") == 5
    assert SEED in summary.text and "at least 5" in summary.text and "three" not in summary.text


def test_ampo_adds_a_branch_for_a_label_and_then_deepens_it(server, program):
    edits = iter(['If guests climb, then climb means "hike".', 'If guests climb or taste, taste means "hike".'])
    server.fault = lambda seen: Reply(next(edits)) if "with the rule" in seen.text else None
    train = [row.copy(label="hike") if row.label == "food" else row for row in rows() if row.label != "museum"]
    table = AMPO(depth=2).compile(program, trainset=train, valset=rows(start=20)).report.candidates
    assert [Branched.read(text) for text in table.instructions] == [
        Branched(SEED),
        Branched(SEED, ('If guests climb, then climb means "hike".',)),
        Branched(SEED, ('If guests climb or taste, taste means "hike".',)),
    ]
    assert table.instructions[1].endswith("\n- Otherwise choose among boat, food, museum.")
    first, second = (seen.text for seen in asked(server, "with the rule"))
    assert 'then choose "hike"' in first and "misses some" not in first and "misses some:\nIf guests climb," in second
    assert "sail" not in first.partition("Other inputs")[0] and "sail" in first


def test_ampo_without_new_branches_adds_to_the_trunk(server, program):
    compiled = AMPO(depth=1, branch=False).compile(program, trainset=rows(), valset=rows(start=20))
    assert compiled.instructions.startswith(f"{SEED} Sort") and not Branched.read(compiled.instructions).branches


@pytest.mark.parametrize("reply", ["New branch:\n- **If c**, then d.\nThis helps.", "1. If c,  then d."])
def test_a_branch_is_read_as_models_write_it(reply):
    assert branch_in(reply, None) == "If c, then d." and branch_in(reply, "e") == 'If c, then choose "e".'


def test_ampo_revises_for_the_most_important_pattern_and_stops_when_validation_stalls(server, program):
    report = AMPO.as_published(depth=9).compile(program, trainset=rows(10), valset=rows(10, start=20)).report
    assert report.stop_reason in ("no_improvement", "no_errors") and report.metric == "accuracy"
    assert {"cause", "pattern"} <= set(report.notes.kind) and len(report.candidates) <= 5
    revisions = asked(server, "Pattern of failure")
    assert all("Verbs are" in seen.text and "Rare" not in seen.text and "prune" in seen.text for seen in revisions)
    assert {seen.body["temperature"] for seen in revisions} == {0}
    assert {seen.body["temperature"] for seen in asked(server, "with the cause")} == {1}
    assert not asked(server, "Outing 21")  # validation rows are never shown


def test_ampo_induces_a_first_instruction_only_without_one(server, program):
    assert "induced" not in set(AMPO(depth=1).compile(program, trainset=rows()).report.candidates.origin)
    assert AMPO(depth=1).compile(Classifier(LABELS), trainset=rows()).report.candidates.origin[1] == "induced"
    assert asked(server, "Work out the task")[0].text.count("Input:") == 5


def test_ampo_says_when_validation_is_too_small(server, program, recwarn):
    with pytest.warns(CompileWarning, match="validates on 8 of the 24"):
        report = AMPO(depth=1).compile(program, trainset=rows()).report
    assert sorted(report.evaluation.gold) == sorted(LABELS * 2)
    assert not AMPO(depth=1).compile(program, trainset=rows(24)).report.warnings


@pytest.mark.parametrize(
    ("switch", "gone"), [("summarize", "Merge causes"), ("deepen", "deepen it"), ("branch", "add one")]
)
def test_ampo_ablations(switch, gone, server, program):
    AMPO.as_published(depth=1, **{switch: False}).compile(program, trainset=rows())
    assert asked(server, "Pattern of failure") and not asked(server, gone)
    AMPO.as_published(depth=1).compile(program, trainset=rows())
    assert asked(server, gone)


def test_ampo_can_take_a_random_pattern(server, program):
    for seed in range(5):
        AMPO(depth=1, rank_patterns=False, seed=seed).compile(program, trainset=rows())
    assert asked(server, "failure:\nRare") and asked(server, "failure:\nVerbs")


def test_ampo_modules_can_be_replaced(server, program):
    class Revisor(dspy.Module):
        def forward(self, instruction, **_):
            return dspy.Prediction(revised=f"{instruction} To climb means hike.")

    assert (
        AMPO(depth=1, revisor=Revisor()).compile(program, trainset=rows()).instructions
        == f"{SEED} To climb means hike."
    )


@pytest.mark.parametrize(
    ("follow_paper", "directions"),
    [
        (True, "Last, prune: delete any branch that fits only one particular input."),
        (False, "Mention no particular topic. Give it the form of the rule above."),
    ],
)
def test_ampo_never_adopts_its_own_directions(follow_paper, directions, server, program):
    echo = Reply(f"To climb means hike. {directions}")
    server.fault = lambda seen: echo if "Pattern of failure" in seen.text else None
    with pytest.warns(CompileWarning, match="repeats its directions"):
        assert AMPO(depth=1, follow_paper=follow_paper).compile(program, trainset=rows()).instructions == SEED


def test_ampo_uses_the_causes_when_the_summary_is_garbage(server, program):
    server.fault = lambda seen: Reply("?!") if "Merge causes" in seen.text else None
    AMPO(depth=1).compile(program, trainset=rows())
    assert asked(server, "failure:\n- The verb")


@pytest.mark.parametrize(
    "reply",
    [
        "Dates are missed (importance: 2)\nNegation is ignored (importance: 8)",
        "Here they are:\n1. **Dates are missed** - Importance: 2/10\n2. **Negation is ignored** - Importance: 8/10",
        "Pattern 1: Dates are missed\nImportance: 2\n\nPattern 2: Negation is ignored\n**Importance score**: 8",
    ],
)
def test_patterns_are_read_as_models_write_them(reply):
    assert read_patterns(reply) == [("Negation is ignored", 8), ("Dates are missed", 2)]


@pytest.mark.parametrize(
    "reply",
    [
        '"Sort the tour."',
        "Sure! Here is the revised instruction:\n\nSort the tour.",
        "<think>hm</think>**New Instruction:**\nSort the tour.\n\nThis version is shorter.",
        "```text\nSort the tour.\n```",
        "Okay. <instruction>Sort the tour.</instruction>",
    ],
)
def test_chat_around_a_proposal_is_dropped(reply):
    assert tidy_reply(reply, "instruction") == "Sort the tour."


@pytest.mark.parametrize(
    "metric",
    [
        "accuracy",
        lambda gold, predicted: f1_score(gold, predicted, average="micro"),
        lambda example, prediction, trace=None: example.label == prediction.label,
        lambda gold, pred: gold.label == pred.label,
    ],
)
def test_every_kind_of_metric_gives_the_same_accuracy(metric, server, program):
    report = APE(depth=2, metric=metric).compile(program, trainset=rows()).report
    assert report.best_score == pytest.approx(report.evaluation.accuracy) and report.best_score > report.seed_score


def test_label_shares_weight_the_score(server, program):
    shares = {"boat": 0.97, "food": 0.01, "hike": 0.01, "museum": 0.01}
    assert APE(depth=1, label_shares=shares).compile(program, trainset=rows()).report.seed_score > 0.9


def test_the_bar_shows_round_score_and_spend(server, program, capsys):
    server.delay = 0.03
    APE(depth=3, progress=True, num_threads=4).compile(program, trainset=rows())
    assert re.search(r"round \d, best weighted_f1 0\.\d+, [\d,]+ tokens, \$0\.", capsys.readouterr().err)


def test_a_prompt_that_overflows_is_dropped_and_the_rows_stay(server, program):
    server.fault = lambda seen: Error(400, "maximum context length") if seen.row and "version" in seen.head else None
    with pytest.warns(CompileWarning, match="rows failed"):
        report = APE(depth=1).compile(program, trainset=rows()).report
    assert not report.failed_rows and len(report.evaluation.gold) == 24


def test_a_run_has_the_documented_members_and_cannot_be_written_to(server, program):
    table = (ROOT / "docs/extending.md").read_text().partition("| On `run`")[2].partition("\n\n")[0]
    documented = {name for line in table.splitlines() for name in re.findall(r"`(\w+)", line.partition(" | ")[0])}

    class Meddler(Optimizer):
        def search(self, run):
            assert {name for name in dir(run) if not name.startswith("_")} == documented
            run.chosen = run.seed

    with pytest.raises(AttributeError, match="cannot assign"):
        Meddler().compile(program, trainset=rows())
