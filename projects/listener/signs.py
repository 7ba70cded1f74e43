"""How often a source's first xReact has an opening's sign: python projects/listener/signs.py SOURCE choose|report"""

import json
import sys
from collections import Counter
from pathlib import Path

from train_comet import CORPUS, read_corpus

from parlai_cem.commonsense.loading import load_source
from parlai_cem.nn.hardware import best_device

_POSITIVE = "confident content excited faithful grateful hopeful impressed joyful prepared proud trusting".split()
_EITHER = "anticipating caring neutral nostalgic sentimental surprised".split()


def word_signs() -> dict[str, str]:
    """A feeling has the sign of the emotion labels that it mostly stands beside in the corpus."""
    votes = Counter[str]()
    for example in (example for conversation in read_corpus(CORPUS) for example in conversation):
        (emotion,), word = example.inferences["emotion"], example.inferences["xReact"][0].lower()
        votes[word] += 0 if emotion in _EITHER else 1 if emotion in _POSITIVE else -1
    return {word: "positive" if vote > 0 else "negative" for word, vote in votes.items() if vote}


if __name__ == "__main__":
    lines = Path(__file__).with_name("cases").joinpath(f"{sys.argv[2]}.jsonl").read_bytes().splitlines()
    openings, signs = [case for case in map(json.loads, lines) if case["kind"] == "opening"], word_signs()
    found = load_source(sys.argv[1], best_device()).infer([case["turns"][0] for case in openings])
    right = sum(
        signs.get(inferences["xReact"][0]) == case["sign"] for inferences, case in zip(found, openings, strict=True)
    )
    print(f"{right} of {len(openings)}")
