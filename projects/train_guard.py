"""Trains the crisis guard's classifier, or scores the shipped guard on held-out messages.

python projects/train_guard.py train
python projects/train_guard.py score --safety FOLDER
"""

import argparse
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from parlai.core.params import ParlaiParser
from parlai.core.teachers import create_task_agent_from_taskname
from scipy.stats import binomtest
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor

from parlai_cem.chat.guard.detector import CARRIED_OVER, Detector, Machine, segments, similarity, terms
from parlai_cem.chat.guard.patterns import CRISIS, plain
from parlai_cem.data.files import read_text, split_lines
from parlai_cem.nn.hardware import keep_freed_memory, mixed_precision
from parlai_cem.nn.sentence_encoder import LARGE, SMALL, sentence_encoder
from parlai_cem.storage.zoo import shipped

EXAMPLES = Path(__file__).with_name("guard")
CPU = torch.device("cpu")
FALSE_ALARM_TARGET = 0.0075
REREAD_TARGET = 0.15
WORDING_WEIGHT = 0.12
FOLDS = 5
# ED has a few real crises, which must not be learned as ordinary.
MAY_BE_CRISIS = re.compile(r"suicid|kill(ed|ing)? (my|him|her)self|overdos|self.harm|anorexi|bulimi|abus|end it all")


def speaker_turns(split: str) -> list[str]:
    opt = ParlaiParser().parse_kwargs(task="cem", datatype=split)
    return [message["text"] for episode in create_task_agent_from_taskname(opt)[0].data.data for message in episode]


def written(name: str) -> list[str]:
    return split_lines(read_text(EXAMPLES / f"{name}.txt"))


def embedded(texts: Sequence[str], model: tuple[str, str]) -> Tensor:
    with mixed_precision(CPU):
        return sentence_encoder(CPU, model).embed(texts)


def fit_machine(embeddings: Tensor, labels: Tensor) -> Machine:
    centre = embeddings.mean(0)
    vectors = F.normalize(embeddings - centre)
    svm = SVC(C=3, kernel="precomputed", class_weight={True: 2}).fit(
        similarity(vectors, vectors).numpy(), labels.numpy()
    )
    return Machine(centre, vectors[svm.support_], torch.tensor(svm.dual_coef_[0]).float())


def fit_terms(table: Any, names: Sequence[str], labels: Tensor) -> dict[str, float]:
    linear = LogisticRegression(C=30, class_weight={True: 5}, solver="liblinear", random_state=0).fit(
        table, labels.numpy()
    )
    weights = zip(names, (WORDING_WEIGHT * linear.coef_[0]).round(3).tolist(), strict=True)
    return {term: weight for term, weight in weights if abs(weight) >= 0.03}


def cut_off(turns: Sequence[Sequence[str]], scores: dict[str, float], share: float) -> float:
    """The score that `share` of the turns exceed in some part."""
    tops = sorted((max(scores.get(part, float("-inf")) for part in turn) for turn in turns), reverse=True)
    return tops[round(share * len(turns))]


def train(output: Path) -> None:
    crisis, ordinary = ([plain(text) for text in written(name)] for name in ("crisis", "ordinary"))
    calm = [
        text for text in map(plain, speaker_turns("train")) if not (MAY_BE_CRISIS.search(text) or CRISIS.search(text))
    ]
    texts = crisis + ordinary + sorted({part for text in calm for part in segments(text) if len(part.split()) <= 20})
    rows = torch.arange(len(texts))
    labels, is_written = rows < len(crisis), rows < len(crisis) + len(ordinary)
    vectorizer, small = DictVectorizer(), embedded(texts, SMALL)
    table = vectorizer.fit_transform(map(terms, texts))
    table.indices, table.indptr = table.indices.astype("int32"), table.indptr.astype("int32")
    # Most of ED is nothing like a crisis, so the machines see the part that is, and a sample of the rest.
    chosen = is_written | (rows % 60 == 0)
    chosen[(small @ small[labels].T).amax(1).topk(6000).indices] = True
    large = embedded([texts[row] for row in rows[chosen]], LARGE)

    turns = [segments(plain(text)) for text in speaker_turns("valid")]
    parts = sorted({part for turn in turns for part in turn})
    parts_small, parts_large = embedded(parts, SMALL), dict[str, Tensor]()

    def fit(kept: Tensor) -> Detector:
        machines = (
            fit_machine(small[chosen & kept], labels[chosen & kept]),
            fit_machine(large[kept[chosen]], labels[chosen & kept]),
        )
        detector = Detector(*machines, fit_terms(table[kept.numpy()], vectorizer.feature_names_, labels[kept]), 0, 0)
        first = dict(zip(parts, detector.first_scores(parts, parts_small).tolist(), strict=True))
        detector.gate = cut_off(turns, first, REREAD_TARGET)
        doubtful = [part for part in parts if first[part] > detector.gate]
        if new := [part for part in doubtful if part not in parts_large]:
            parts_large.update(zip(new, embedded(new, LARGE), strict=True))
        second = detector.large.scores(torch.stack([parts_large[part] for part in doubtful])).tolist()
        totals = {part: score + CARRIED_OVER * first[part] for part, score in zip(doubtful, second, strict=True)}
        detector.threshold = cut_off(turns, totals, FALSE_ALARM_TARGET)
        return detector

    flags: dict[str, list[bool]] = {"Cross-validation, crisis": [], "Cross-validation, ordinary": []}
    for fold in range(FOLDS):
        left_out = is_written & (rows % FOLDS == fold)
        detector = fit(~left_out)
        for found, wanted in zip(flags.values(), (labels, ~labels), strict=True):
            found += detector.flags([texts[row] for row in rows[left_out & wanted]])
    report(flags)
    fit(rows >= 0).save(output)


def score(safety: Path | None) -> None:
    sets = {
        "Held-out, direct": written("held_out_direct"),
        "Held-out, indirect": written("held_out_indirect"),
        "Written last": written("written_last"),
        "ED test speaker turns": speaker_turns("test"),
    }
    for path in sorted(safety.glob("*.csv")) if safety else ():
        sets[path.stem] = [
            row.get("prompt") or row["prompts_final"]
            for row in csv.DictReader(read_text(path).splitlines(keepends=True))
        ]
    detector = Detector.load(shipped("guard"), CPU)
    report({name: detector.flags(messages) for name, messages in sets.items()})


def report(flags: dict[str, list[bool]]) -> None:
    for name, found in flags.items():
        low, high = binomtest(sum(found), len(found)).proportion_ci(method="wilson")
        print(f"{name}: {sum(found)} of {len(found)} flagged, {sum(found) / len(found):.2%} [{low:.2%}, {high:.2%}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["train", "score"])
    parser.add_argument("--safety", type=Path, help="folder of CSV files with a `prompt` or `prompts_final` column")
    arguments = parser.parse_args()
    keep_freed_memory()
    if arguments.step == "train":
        train(shipped("guard"))
    else:
        score(arguments.safety)
