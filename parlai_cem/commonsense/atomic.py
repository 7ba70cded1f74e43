"""ATOMIC's files, and the commonsense score on them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from parlai_cem.commonsense.source import Source, infer_all
from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_text, split_lines
from parlai_cem.data.turns import RELATIONS

_STOP_WORDS = frozenset(["to", "a", "an", "the", "personx", "person", "x", "be", "is", "none"])
_WORD = re.compile("[a-z]+")


class Query(NamedTuple):
    head: str
    relation: str
    tails: list[str]


def read_triples(paths: Sequence[Path]) -> list[Query]:
    """Files of head, relation and tail, grouped by head and relation. Other relations are left out."""
    tails: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        for number, line in enumerate(split_lines(read_text(path)), 1):
            fields = line.split("\t")
            if line.strip() and len(fields) != len(Query._fields):
                raise InputError(f"{path}, line {number}: expected a head, a relation and a tail, separated by tabs.")
            if line.strip() and fields[1] in RELATIONS:
                tails.setdefault((fields[0], fields[1]), []).append(fields[2])
    return [Query(head, relation, found) for (head, relation), found in tails.items()]


def read_queries(path: Path) -> list[Query]:
    queries = []
    for number, line in enumerate(split_lines(read_text(path)), 1):
        try:
            record = json.loads(line)
            queries.append(Query(*(record[field] for field in Query._fields)))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}, line {number}: expected JSON with head, relation and tails.") from error
    return queries


def content_words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower())) - _STOP_WORDS


def word_f1(first: frozenset[str], second: frozenset[str]) -> float:
    return 2 * len(first & second) / max(1, len(first) + len(second))


def commonsense_score(queries: Sequence[Query], answers: Sequence[Sequence[str]]) -> float:
    """The mean over queries of the mean over reference tails of the best F1 among the answers."""
    scores = []
    for query, inferences in zip(queries, answers, strict=True):
        guesses = [content_words(text) for text in inferences]
        references = [words for words in map(content_words, query.tails) if words]
        if references:
            scores.append(fmean(max(word_f1(guess, words) for guess in guesses) for words in references))
    return fmean(scores)


def score_source(source: Source, queries: Sequence[Query]) -> float:
    batches = infer_all(source, [query.head for query in queries])
    inferences = {head: found for batch in batches for head, found in batch.items()}
    return commonsense_score(queries, [inferences[query.head][query.relation] for query in queries])
