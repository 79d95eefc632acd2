import math

import pytest
from dspy.lm15 import TokenLogprob, TopLogprob
from hypothesis import given
from hypothesis import strategies as st

from labelwright.modules.evidence.answers import AnswerReader
from labelwright.modules.evidence.probabilities import answer_probability, label_probabilities
from labelwright.tasks.labels import fold, tidy_label

LABELS = ["positive", "very positive", "negative", "card_arrival", "U.S.", "C++", "C", "None", "飲食"]
READER = AnswerReader(LABELS, [str(number) for number in range(1, 10)])


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ('{"label": "positive"}', "positive"),
        ('```json\n{"Label": "Very Positive"}\n```', "very positive"),
        ("{'label': 'negative'}", "negative"),
        ('{"reasoning": "It is not \\"positive\\".", "label": "negative"}', "negative"),
        ('{"label": 3}', "negative"),
        ("POSITIVE", "positive"),
        ('"positive"', "positive"),
        ("**Positive**.", "positive"),
        ("`negative`", "negative"),
        ("Label: very positive", "very positive"),
        ("**Label:** negative", "negative"),
        ("It could be positive, or not.\nFinal answer: negative.", "negative"),
        ("<think>positive? No.</think>\nnegative", "negative"),
        ("hmm, positive</think>negative", "negative"),
        ("<label>negative</label>", "negative"),
        ("2", "very positive"),
        ("3.", "negative"),
        ("3. negative", "negative"),
        ("- negative", "negative"),
        ("The review is very positive.", "very positive"),
        ("negative\n\nThe reviewer is hardly positive about it.", "negative"),
        ("Negative, because the plot is not good.", "negative"),
        ("card arrival", "card_arrival"),
        ("u.s.", "U.S."),
        ("C++.", "C++"),
        ("c", "C"),
        ("none", "None"),
        ("「飲食」。", "飲食"),
        ("The correct label is: negative\nThe reviewer is hardly positive about it.", "negative"),
        ("The correct label is **negative**\nNothing in it is praise", "negative"),
        ("It is not positive at all\nSo the best category for this text would be: negative", "negative"),
        ("I would classify this as negative\nThe plot is not good", "negative"),
        ("The answer is 3\nIt complains.", "negative"),
        ('{"predicted_label": "negative"}', "negative"),
        ('{"label": ["negative"]}', "negative"),
        ('{"label": 3.0}', "negative"),
        ("The correct label is: negative\nOr maybe positive.", None),
        ("The correct label is: negative\nThe correct label is: positive", None),
        ("The correct label is: negative\npositive", None),
        ("The correct label is: negative or positive\nIt is mixed.", None),
        ("The correct label is not negative\nIt is mixed.", None),
        ("I don't think the label is negative\nIt is mixed.", None),
        ("The wrong label is: negative\nIt is mixed.", None),
        ("If the label is negative\nthen it complains.", None),
        ('{"label": "positive", "label": "negative"}', None),
        ("This is negative.\nAnother possible label is positive", None),
        ("This is negative, though the second best label is positive", None),
        ("This is negative.\nA related category is positive", None),
        ("The label is negative\nMaybe the label is positive", None),
        ('{"label": null}', None),
        ('{"label": true}', None),
        ("", None),
        ("neutral", None),
        ("positive or negative", None),
        ("positive\nnegative", None),
        ("not positive", None),
        ("It isn't positive.", None),
        ("slightly positive", None),
        ("non-negative", None),
        ("positive vibes", None),
        ("None of these fit.", None),
        ("1. negative", None),
        ("12", None),
        ('{"label": "mixed"}', None),
        ('{"label": ["positive", "negative"]}', None),
        ("<think>It is positive", None),
    ],
)
def test_reading(reply, label):
    assert READER.read(reply) == label


def test_a_cut_off_reply_counts_only_if_its_answer_is_whole():
    assert READER.read("Label: C", cut_off=True) is None
    assert READER.read('{"label": "posi', cut_off=True) is None
    assert AnswerReader(["1", "12"]).read('{"label": 1', cut_off=True) is None
    assert READER.read("Label: C\nThis is becau", cut_off=True) == "C"


@pytest.mark.parametrize(
    ("reply", "label"),
    [('{"label": true}', "True"), ('{"label":false}', "False"), ("{'label': True}", "True"), ('{"label": 1}', None)],
)
def test_truth_values(reply, label):
    assert AnswerReader(["True", "False"]).read(reply) == label


def test_a_number_is_no_answer_to_an_unnumbered_list_and_a_label_beats_a_number():
    assert AnswerReader(LABELS).read("2") is None
    assert AnswerReader(["2", "1"], ["1", "2"]).read("1") == "1"
    assert AnswerReader(["1", "-1"]).read("-1") == "-1"


@pytest.mark.parametrize(
    ("reply", "label"), [("B) Lyon", "B"), ("(b)", "B"), ("Lyon", "B"), ("A. Lyon", None), ("C", None)]
)
def test_multiple_choice(reply, label):
    assert AnswerReader("ABCD").read(reply, options={"A": "Paris", "B": "Lyon"}) == label


words = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=6)
names = st.lists(words, min_size=1, max_size=3).map(" ".join).map(tidy_label)
label_sets = st.lists(names, min_size=2, max_size=8, unique_by=fold)


@given(
    label_sets, st.sampled_from(["{}", '"{}"', "**{}**", "{}.", "Label: {}", '{{"label": "{}"}}', "<think>x</think>{}"])
)
def test_every_label_is_read_through_every_decoration(labels, form):
    assert [AnswerReader(labels).read(form.format(label)) for label in labels] == labels


@given(label_sets, st.text())
def test_any_reply_gives_a_label_or_none(labels, reply):
    assert AnswerReader(labels).read(reply) in [*labels, None]


def token(text, chance=1.0, **others):
    top = [TopLogprob(name, math.log(p)) for name, p in {text: chance, **others}.items()]
    return TokenLogprob(text, math.log(chance), top=top)


def test_labels_that_share_their_first_tokens():
    labels = ("card", "card arrival", "card lost", "top up failed", "top up late", "unlisted")
    tokens = [
        token('{"label": "'),
        token("card", 0.6, top=0.3, the=0.05),
        token(" lost", 0.5, **{" arr": 0.3, '"}': 0.2}),
    ]
    found = label_probabilities([*tokens, token('"}')], "card lost", labels)
    expected = [0.12, 0.18, 0.3, 0.15, 0.15, 0.05]
    assert list(found.values()) == pytest.approx([each / sum(expected) for each in expected])
    assert answer_probability([*tokens, token('"}')], "card lost") == pytest.approx(0.3)


def test_a_token_that_holds_the_quote_and_the_labels_start():
    tokens = [token('{"label":'), token('"ye', 0.8, **{'"no': 0.2}), token('s"}')]
    assert label_probabilities(tokens, "yes", ("yes", "no")) == pytest.approx({"yes": 0.8, "no": 0.2})


def test_tokens_that_are_parts_of_characters():
    def part(data, chance=1.0, top=()):
        return TokenLogprob("?", math.log(chance), tuple(data), top=top)

    rival = TopLogprob("?", math.log(0.25), tuple("文".encode()[:1]))
    tokens = [part(b'{"label": "'), part("飲".encode()[:1], 0.75, [rival]), part("飲".encode()[1:] + b'"}')]
    assert label_probabilities(tokens, "飲", ("飲", "文")) == pytest.approx({"飲": 0.75, "文": 0.25})


def test_no_probabilities_when_the_tokens_do_not_spell_the_label():
    assert label_probabilities([token("2")], "yes", ("no", "yes")) is None
    assert answer_probability([token("2")], "yes") is None
