"""Two small emotion classifiers that vote beside CEM's own. The three err on different turns."""

import torch
from torch import Tensor, nn

from parlai_cem.nn.hardware import Linear
from parlai_cem.nn.packing import Packing
from parlai_cem.nn.transformer import Dropout

_HIDDEN_SIZE = 256
_WORD_BUCKETS, _PAIR_BUCKETS = 8192, 24_576
_WORD_SCALE, _PAIR_SCALE = 6.0, 1.5
_LOG_RANK_OF_RARE_WORDS = 7


class StateProbe(nn.Module):
    """Pools the pretrained encoder's states of the speaker's words, by attention and by their mean."""

    def __init__(self, feature_size: int, emotions: int) -> None:
        super().__init__()
        self.hidden = Linear(feature_size, _HIDDEN_SIZE)
        self.importance = Linear(_HIDDEN_SIZE, 1, bias=False)
        self.emotion_head = Linear(2 * _HIDDEN_SIZE, emotions)
        self.dropout = Dropout(0.3)

    def forward(self, features: Tensor, packing: Packing, spoken: Tensor) -> Tensor:
        hidden = self.hidden(2 * features).relu()
        kept = self.dropout(spoken[:, None].float())
        weights = (kept * self.importance(hidden).float().clamp(max=30).exp(), kept)
        pooled = [packing.sum(hidden * weight) / packing.sum(weight).clamp(min=1e-6) for weight in weights]
        return self.emotion_head(self.dropout(torch.cat(pooled, -1)))


class WordProbe(nn.Module):
    """A linear model of the speaker's words and word pairs, hashed so that the dictionary may grow."""

    def __init__(self, emotions: int) -> None:
        super().__init__()
        self.emotion_weights = nn.Parameter(torch.zeros(emotions, _WORD_BUCKETS + _PAIR_BUCKETS))
        self.dropout = Dropout(0.5)

    def forward(self, tokens: Tensor, packing: Packing, spoken: Tensor) -> Tensor:
        previous = packing.shift(tokens[:, None], -1)[:, 0]
        pairs = (tokens * 7919 + previous * 104_729) % _PAIR_BUCKETS + _WORD_BUCKETS
        # Ids rise as words get rarer, so their logarithm serves as an inverse document frequency.
        rarity = (tokens.clamp(min=1).log() / _LOG_RANK_OF_RARE_WORDS).clamp(max=1)
        scales = self.dropout(torch.stack([_WORD_SCALE * rarity * spoken, _PAIR_SCALE * spoken]))
        scores = (self.emotion_weights[:, torch.stack([tokens % _WORD_BUCKETS, pairs])] * scales).sum(1).T
        return packing.sum(scores) / packing.sum(spoken.float()).clamp(min=1).sqrt()[:, None]
