import math
from random import Random

import plain_cem
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from parlai_cem.models.cem.model import END, LISTENER_STATE, START, CemDecoding, CemModel, Config, Example
from parlai_cem.nn.losses import NO_EMOTION, LossWeights, Objective, Prediction
from parlai_cem.nn.transformer import Dropout, Shape

WORDS = 30
PAPER_WEIGHTS = LossWeights(1, 1, 1.5)
seeds = st.integers(0, 10_000)


def make_model(convolutional=True, **changes):
    torch.manual_seed(0)
    return CemModel(Config(WORDS, 4, Shape(12, 2, 8, 5, convolutional, 0.0), **changes)).eval()


def make_batch(seed):
    random = Random(seed)

    def words(most):
        return [random.randrange(3, WORDS) for _ in range(random.randint(0, most))]

    contexts = [words(25) for _ in range(random.randint(1, 5))]
    examples = [
        Example([START, *c], [0, *(random.randint(1, 2) for _ in c)], [words(6) for _ in range(4)], words(3))
        for c in contexts
    ]
    return examples, [words(12) for _ in examples], [random.randrange(4) for _ in examples]


@given(seeds, st.booleans(), st.booleans(), st.integers(1, 2))
def test_loss_and_gradients_equal_the_plain_equations(seed, affect, cognition, layers):
    model = make_model(affect=affect, cognition=cognition, encoder_layers=layers, decoder_layers=layers)
    examples, replies, emotions = make_batch(seed)
    objective = Objective(WORDS, END, PAPER_WEIGHTS).eval()
    objective.counts.copy_(torch.randint(50, (WORDS,)))
    fast = objective(model(examples, replies), torch.tensor(emotions)).total
    plain = plain_cem.loss(model, examples, replies, emotions, objective.counts)
    torch.testing.assert_close(fast, plain)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@given(seeds, st.booleans())
@torch.no_grad()
def test_cached_decoding_in_a_batch_equals_uncached_decoding_alone(seed, beyond_paper):
    model = make_model(not beyond_paper, tie_embeddings=beyond_paper, copy_words=beyond_paper, decoder_layers=2)
    examples, _, _ = make_batch(seed)
    random = Random(seed)
    decoding, rows = CemDecoding(model, model.encode(examples)), [(example, []) for example in examples]
    groups = [[row] for row in range(len(rows))]
    for _ in range(5):
        # As in beam search: inputs drop out, and rows are copied and reordered.
        kept = [random.choices(group, k=2) for group in groups if group is groups[-1] or random.random() < 0.8]
        tokens = torch.randint(3, WORDS, (len(kept), 2))
        decoding.advance(torch.tensor(kept), tokens)
        parents = [rows[row] for group in kept for row in group]
        rows = [(e, [*reply, token]) for (e, reply), token in zip(parents, tokens.flatten().tolist(), strict=True)]
        groups = [[2 * n, 2 * n + 1] for n in range(len(kept))]
        alone = torch.stack([model([example], [reply]).logits[len(reply)] for example, reply in rows])
        torch.testing.assert_close(decoding.logits, alone, atol=1e-4, rtol=1e-4)


def test_the_paper_size_has_the_authors_parameter_count():
    model = CemModel(Config(23_600, 32, Shape(300, 2, 40, 50, True, 0.0)))
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(17.4e6, rel=0.005)


def prediction(predicted, targets):
    logits = torch.eye(4)[predicted].requires_grad_()
    return Prediction(logits, torch.tensor(targets), torch.zeros(len(targets), dtype=torch.long), None)


@pytest.mark.parametrize(("count_predictions", "counts"), [(True, [4, 2, 0, 0]), (False, [0, 1, 0, 5])])
def test_face_counts_leave_out_the_end_token(count_predictions, counts):
    objective = Objective(4, END, PAPER_WEIGHTS, count_predictions)
    objective(prediction([0, 0, 0, 0, 1, 1, END], [3, 3, 3, 3, 3, 1, END]), torch.tensor([NO_EMOTION]))
    assert objective.counts.tolist() == counts


def test_face_weights_match_a_worked_example():
    objective = Objective(4, END, PAPER_WEIGHTS)
    assert objective.face_weights().tolist() == [1, 1, 1, 1]
    # RF is (2/3, 1/3, 0, 0), so a = -1.5 and w = (0, 0.5, 1, 1), whose mean is 0.625.
    objective.counts += torch.tensor([4, 2, 0, 0])
    assert objective.face_weights().tolist() == pytest.approx([0, 0.8, 1.6, 1.6])
    objective.eval()(prediction([3], [3]), torch.tensor([NO_EMOTION]))
    assert objective.counts.tolist() == [4, 2, 0, 0]


def test_log_face_weights_match_a_worked_example():
    objective = Objective(4, END, PAPER_WEIGHTS, log_scale=True)
    assert objective.face_weights().tolist() == pytest.approx([1, 1, 1, 1])
    # In bits, the weights are about 0, 2, 4 and 4. The end token's becomes the mean over the 21 smoothed counts.
    objective.counts += torch.tensor([14, 3, 0, 0])
    first = math.log2(16 / 15)
    bits = torch.tensor([first, 2, (15 * first + 4 * 2 + 4 + 4) / 21, 4])
    torch.testing.assert_close(objective.face_weights(), bits / bits.mean())


@given(seeds)
def test_emotion_probes_read_only_the_speaker_and_ignore_the_batch(seed):
    model = make_model(feature_size=6, emotion_probes=True)
    torch.nn.init.normal_(model.word_probe.emotion_weights)
    examples = [e._replace(features=torch.randn(len(e.context), 6)) for e in make_batch(seed)[0]]
    together = model.encode(examples).emotion_votes
    torch.testing.assert_close(together, torch.cat([model.encode([e]).emotion_votes for e in examples]))
    answered = [
        e._replace(
            context=[*e.context, 9], states=[*e.states, LISTENER_STATE], features=F.pad(e.features, (0, 0, 0, 1))
        )
        for e in examples
    ]
    torch.testing.assert_close(together[..., 1:], model.encode(answered).emotion_votes[..., 1:])


def test_turns_without_a_label_add_no_emotion_loss():
    examples, replies, _ = make_batch(1)
    output, unlabelled = make_model()(examples, replies), torch.full((len(examples),), NO_EMOTION)
    totals = [Objective(WORDS, END, LossWeights(1, weight, 0))(output, unlabelled).total for weight in (0, 1)]
    assert totals[0] == totals[1]


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.25)(torch.ones(333, 301))
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
