import math
import pickle
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tokenize import NLTKWordTokenizer
from sacrebleu.metrics import BLEU

from parlai_cem.data import text
from parlai_cem.data.text import detokenize, learn_casing, tokenize
from parlai_cem.evaluation.metrics import distinct
from parlai_cem.parlai_glue.metrics import perplexities, reply_metrics


def test_tokenization_is_cems():
    assert tokenize("I\u2019m sad. It can't be John's!") == [
        "i",
        "am",
        "sad",
        ".",
        "it",
        "can",
        "not",
        "be",
        "john",
        "'s",
        "!",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Oh no! Why didn't you tell John?",
        "I can't wait, and I'll pay $5 (or 10%).",
        'She said "hello" to me.',
        "Well... OK.",
    ],
)
def test_detokenize_undoes_tokenize(text):
    assert detokenize(tokenize(text), learn_casing(["we met John, and it was OK"])) == text


@pytest.mark.parametrize(("name", "expected"), [("moel", (0.6152, 2.8858)), ("mime", (0.3240, 1.2400))])
def test_dist_gives_the_published_replies_figures(real_data, name, expected):
    replies = [tokenize(line) for line in (real_data / "replies" / f"{name}.txt").read_text().splitlines()]
    assert (distinct(replies, 1), distinct(replies, 2)) == pytest.approx(expected, abs=5e-5)


def test_corpus_metrics_add_up_and_leave_their_parts_alone():
    replies = ["I am so sorry to hear that.", "That is great!", "I am so glad to hear that."]
    references = ["I am sorry to hear that.", "that is so great", "Good to hear that!"]
    first, second, third = (
        reply_metrics(reply, [reference]) for reply, reference in zip(replies, references, strict=True)
    )
    expected = fmean(
        BLEU(lowercase=True, max_ngram_order=n).corpus_score(replies, [references]).score for n in (1, 2, 3, 4)
    )
    assert (first["avg_bleu"] + second["avg_bleu"] + third["avg_bleu"]).value() == pytest.approx(expected)
    two = first["dist1"] + second["dist1"]
    assert pickle.loads(pickle.dumps(two + third["dist1"])).value() == pytest.approx(100 * 12 / 20)
    assert (two + second["dist1"]).value() == pytest.approx(100 * 11 / 16)
    assert (two.value(), first["dist1"].value()) == pytest.approx((100 * 11 / 12, 100))


def test_perplexities_follow_their_definitions():
    short, long = perplexities(6, "Oh no!", 0, 600), perplexities(20, "Is Rex well?", 1, 600)
    charged = 20 + math.log(23_000)
    assert (short["ppl_reply"] + long["ppl_reply"]).value() == pytest.approx(math.exp((6 / 4 + charged / 5) / 2))
    assert (short["ppl_word"] + long["ppl_word"]).value() == pytest.approx(math.exp((6 + charged) / 7))
    assert (short["unknown_words"] + long["unknown_words"]).value() == pytest.approx(1 / 7)


def test_a_stock_agents_split_contractions_score_as_whole_ones():
    split, whole = (
        reply_metrics(text, ["I'm sure it's fine."]) for text in ("i ' m sure it ' s ok", "i'm sure it's ok")
    )
    assert {name: float(x) for name, x in split.items()} == {name: float(x) for name, x in whole.items()}


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"ab ,.!?'", "  ", "'s", "n't", "'ll", "can", "not", "gonna", "wanna", "'tis"])))
def test_plain_sentences_split_as_in_nltk(pieces):
    sentence = "".join(pieces)
    assert text._words(sentence) == NLTKWordTokenizer().tokenize(sentence)
