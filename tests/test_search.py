from collections import Counter
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parlai_cem.data.text import ngrams
from parlai_cem.nn.hardware import top_k
from parlai_cem.nn.search import Search

END = 0


class Bigrams:
    """Each input has its own table of logits for the token after each token."""

    def __init__(self, tables):
        self.tables = tables
        self.logits = tables[:, END].clone()

    def advance(self, rows, tokens):
        self.tables = self.tables[rows.flatten()]
        self.logits = self.tables[torch.arange(len(self.tables)), tokens.flatten()]


def tables(seed, inputs=3, words=4):
    return torch.randn(inputs, words, words, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 1000))
def test_a_wide_beam_finds_the_best_outputs(seed):
    found = Search(END, 3, beam_size=108, length_penalty=0).beams(Bigrams(tables(seed)), [()] * 3, keep=2)
    outputs = [list(tokens) for length in (1, 2, 3) for tokens in product((1, 2, 3), repeat=length)]
    for table, best in zip(tables(seed).log_softmax(-1), found, strict=True):
        ranked = sorted(-float(table[[END, *tokens], [*tokens, END]].sum()) for tokens in outputs)
        assert [-hypothesis.score for hypothesis in best] == pytest.approx(ranked[:2], abs=1e-4)


@given(st.integers(0, 1000), st.sampled_from(["greedy", "beam", "topk", "nucleus"]))
def test_every_method_obeys_its_limits(seed, method):
    search = Search(END, 6, method, min_length=3, beam_size=3, block_ngram=2, banned=[1])
    for output in search.run(Bigrams(tables(seed, words=9)), [[[2], [3, 4]]] * 3):
        pairs = ngrams(output, 2)
        assert 3 <= len(output) <= 6
        assert not {END, 1, 2} & set(output)
        assert [3, 4] not in pairs
        assert len(set(map(tuple, pairs))) == len(pairs)


def test_nucleus_sampling_draws_from_the_nucleus_in_proportion():
    torch.manual_seed(0)
    logits = torch.tensor([1e-9, 0.5, 0.3, 0.15, 0.05]).log().expand(4000, 5, 5)
    drawn = Counter(token for (token,) in Search(END, 1, "nucleus", top_p=0.7).run(Bigrams(logits), [()] * 4000))
    assert set(drawn) == {1, 2}
    assert drawn[1] / 4000 == pytest.approx(0.625, abs=0.03)


def test_a_nucleus_wider_than_the_shortlist_is_not_cut():
    torch.manual_seed(0)
    drawn = Search(END, 1, "nucleus", top_p=1.0).run(Bigrams(torch.zeros(2000, 1, 3000)), [()] * 2000)
    assert len({token for (token,) in drawn}) > 1000


@given(st.integers(8, 5000), st.integers(1, 8))
def test_top_k_equals_torch(size, k):
    x = torch.randperm(3 * size).view(3, size).float()
    assert all(map(torch.equal, top_k(x, k), x.topk(k)))
