"""The decoding options, as a `Search` and the phrases that it must not write."""

from collections.abc import Callable, Sequence
from functools import cache

from parlai_cem.data.files import read_text, split_lines
from parlai_cem.data.text import ngrams
from parlai_cem.models.options import Options
from parlai_cem.models.responder import Steering
from parlai_cem.nn.search import Search

_REPEATED_OPENING = 8


def search_for(options: Options, steering: Steering, end: int = 0, banned: Sequence[int] = ()) -> Search:
    is_sampled = steering.temperature is not None or steering.top_p is not None
    return Search(
        end,
        min(options.max_reply_length, steering.max_tokens or options.max_reply_length),
        "greedy" if 0 in (steering.temperature, steering.top_p) else "nucleus" if is_sampled else options.inference,
        min_length=options.beam_min_length,
        beam_size=options.beam_size,
        length_penalty=options.beam_length_penalty,
        temperature=(steering.temperature or 1.0) if is_sampled else options.temperature,
        top_k=options.topk,
        top_p=steering.top_p or options.topp,
        block_ngram=options.beam_block_ngram,
        banned=banned,
    )


class Blocker:
    """Works out the token sequences that a reply may not hold."""

    def __init__(self, options: Options, token_ids: Callable[[str], list[int]], end: int) -> None:
        self._options, self._token_ids, self._end = options, token_ids, end
        self._spellings = cache(self._spell)
        path = options.beam_block_list_filename
        lines = filter(None, map(str.strip, split_lines(read_text(path)))) if path else ()
        self._listed = [ids for line in lines for ids in self._spell(line)]

    def tokens(self, words: Sequence[str]) -> list[int]:
        """Only words of one token: blocking the last piece of a longer one would leave a stump."""
        return [ids[0] for word in words for ids in self._spellings(word) if len(ids) == 1]

    def phrases(self, history: Sequence[str], avoided: Sequence[str]) -> list[list[int]]:
        phrases = self._listed + [[token] for token in self.tokens(avoided)]
        if (size := self._options.beam_context_block_ngram) > 0:
            phrases += [list(ngram) for text in history for ngram in ngrams(self._token_ids(text), size)]
        if self._options.avoid_repeats:
            # A word copied from the message is the one that a small model says twice running.
            phrases += [[token, token] for token in set(self._token_ids(history[-1]))]
            phrases += [[*self._token_ids(text), self._end][:_REPEATED_OPENING] for text in history[-2::-2]]
        return phrases

    def _spell(self, phrase: str) -> list[list[int]]:
        forms = {space + form for form in (phrase, phrase.lower(), phrase.capitalize()) for space in ("", " ")}
        return [self._token_ids(form) for form in sorted(forms)]
