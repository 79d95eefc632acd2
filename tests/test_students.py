"""Any DSPy program as the student, and DSPy's own teleprompters on ours."""

from typing import Literal

import dspy
import pytest
from server import Error
from world import CLUES, LABELS, SEED, always, rows

from labelwright import Classifier, evaluate
from labelwright.errors import DataError, ModelError
from labelwright.optimizers import AMPO, APE, APEOPRO, OPRO, Calibrate, ProTeGi
from labelwright.studies.peers import is_right, with_feedback

pytestmark = pytest.mark.filterwarnings("ignore:AMPO validates")
FIVE = pytest.mark.parametrize("method", [APE, OPRO, APEOPRO, ProTeGi, AMPO])


class Sort(dspy.Signature):
    """Pick the tour's category."""

    text: str = dspy.InputField()
    label: Literal["boat", "food", "hike", "museum"] = dspy.OutputField()


class TwoSteps(dspy.Module):
    def __init__(self):
        self.summarise = dspy.Predict(dspy.Signature("title, body -> summary", "Sum up the listing."))
        self.sort = dspy.Predict(dspy.Signature("summary -> kind", SEED))

    def forward(self, title, body):
        summary = self.summarise(title=title, body=body).summary
        return dspy.Prediction(summary=summary, kind=self.sort(summary=summary).kind)


class Wrapper(dspy.Module):
    def __init__(self):
        self.classify = Classifier(LABELS, SEED)

    def forward(self, text):
        return self.classify(text=text)


@FIVE
@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought])
def test_plain_predictors_compile(method, kind, server):
    student = kind(Sort)
    compiled = method(depth=2).compile(student, trainset=rows())
    assert compiled.report.best_score > compiled.report.seed_score and compiled.report.cost.tokens == server.tokens
    assert student.predictors()[0].signature.instructions == SEED == Sort.instructions


@FIVE
def test_several_predictors_and_inputs(method, server):
    train = [
        dspy.Example(title="A tour", body=row.text, summary=row.text, kind=row.label).with_inputs("title", "body")
        for row in rows()
    ]
    with pytest.raises(DataError, match="label_field"):
        method().compile(TwoSteps(), trainset=train)
    compiled = method(depth=2, label_field="kind").compile(TwoSteps(), trainset=train)
    assert "means" in compiled.sort.signature.instructions and compiled.report.cost.calls == server.calls
    assert evaluate(compiled, train, label_field="kind").weighted_f1 > 0.3


@FIVE
def test_chains_keep_demos(method, server, program):
    shown = dspy.BootstrapFewShot(is_right, max_bootstrapped_demos=2, max_labeled_demos=3).compile(
        program, trainset=rows()
    )
    assert len(shown.demos) == 3 and shown.demos[0].augmented and shown.prompt.count("Label: ") == 3
    second = APE(depth=1).compile(method(depth=1).compile(shown, trainset=rows()), trainset=rows())
    assert second.demos == shown.demos and "means" in second.instructions


@FIVE
def test_inside_better_together(method, server):
    student = Wrapper()
    student.set_lm(server.lm())
    together = dspy.BetterTogether(metric=is_right, ours=method(depth=2), shots=dspy.BootstrapFewShot(is_right))
    compiled = together.compile(student, trainset=rows(), valset=rows(start=10), strategy="ours -> shots")
    assert "means" in compiled.classify.instructions and not compiled.flag_compilation_error_occurred


def test_a_nested_classifier_keeps_its_state_through_dspys_save(server, tmp_path):
    compiled = Calibrate().compile(APE(depth=1).compile(Wrapper(), trainset=rows()), trainset=rows())
    compiled.save(tmp_path / "wrapper.json")
    fresh = Wrapper()
    fresh.load(tmp_path / "wrapper.json")
    assert fresh.classify.dump_state() == compiled.classify.dump_state() and fresh.classify.calibration


def test_code_that_swallows_errors_cannot_hide_a_bad_key(server):
    class Careless(Wrapper):
        def forward(self, text):
            try:
                return self.classify(text=text)
            except Exception:
                return dspy.Prediction(label="boat")

    server.fault = lambda seen: Error(401)
    with pytest.raises(ModelError):
        evaluate(Careless(), rows())


def test_gepa_compiles_a_classifier(server, serve, program):
    hints = " ".join(f"To {clue} means {label}." for label, clue in CLUES.items())
    gepa = dspy.GEPA(with_feedback, max_metric_calls=60, reflection_lm=serve(always(hints)).lm())
    assert gepa.compile(program, trainset=rows()).instructions == hints


def test_miprov2_compiles_a_classifier(server, serve, program):
    mipro = dspy.MIPROv2(is_right, auto="light", prompt_model=serve(always("To taste means food.")).lm())
    assert mipro.compile(program, trainset=rows()).instructions == "To taste means food."
