"""ParlAI's decoding options, as a `Search` and the phrases that it must not write."""

from collections.abc import Callable, Sequence

from parlai.core.opt import Opt

from parlai_cem.files import read_text, split_lines
from parlai_cem.nn.search import Search
from parlai_cem.text import ngrams

_REPEATED_OPENING = 8

TokenIds = Callable[[str], list[int]]


def search_for(opt: Opt, end: int, banned: Sequence[int]) -> Search:
    return Search(
        end,
        opt["max_reply_length"],
        opt["inference"],
        min_length=opt["beam_min_length"],
        beam_size=opt["beam_size"],
        length_penalty=opt["beam_length_penalty"],
        temperature=opt["temperature"],
        top_k=opt["topk"],
        top_p=opt["topp"],
        block_ngram=opt["beam_block_ngram"],
        banned=banned,
    )


def read_block_list(path: str | None, token_ids: TokenIds) -> list[list[int]]:
    return spellings([line.strip() for line in split_lines(read_text(path))] if path else [], token_ids)


def spellings(phrases: Sequence[str], token_ids: TokenIds) -> list[list[int]]:
    forms = {space + form for p in phrases if p for form in (p, p.lower(), p.capitalize()) for space in ("", " ")}
    return [token_ids(form) for form in sorted(forms)]


def repeats(opt: Opt, history: Sequence[str], token_ids: TokenIds, end: int) -> list[list[int]]:
    """The parts of a conversation that `opt` forbids a reply to say again."""
    phrases: list[list[int]] = []
    if opt["beam_context_block_ngram"] > 0:
        phrases += [
            list(ngram) for text in history for ngram in ngrams(token_ids(text), opt["beam_context_block_ngram"])
        ]
    if opt["avoid_repeats"]:
        # A word copied from the message is the one that a small model says twice running.
        phrases += [[token, token] for token in set(token_ids(history[-1]))]
        phrases += [[*token_ids(text), end][:_REPEATED_OPENING] for text in history[-2::-2]]
    return phrases
