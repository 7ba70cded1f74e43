"""What every `-t cem` teacher does, whatever its data: sampling, commonsense and metrics."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random
from typing import Any

from parlai.core.dict import DictionaryAgent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import DialogTeacher
from parlai.utils.distributed import get_rank, num_workers

from parlai_cem.commonsense.cache import cached_inferences
from parlai_cem.commonsense.loading import COMET_HELP, load_source
from parlai_cem.commonsense.source import query_for
from parlai_cem.nn.hardware import best_device
from parlai_cem.parlai_glue import mends
from parlai_cem.parlai_glue.metrics import emotion_metrics, perplexities, reply_metrics

Episode = list[Message]
_RETRIEVAL_CANDIDATES = 200


class ListenerTeacher(DialogTeacher):
    """Subclasses give `episodes(split)`."""

    ID = "cem"  # ParlAI reports each id's scores apart, and loses those of a repeated one.

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        mends.apply()  # Stock agents need it on current torch.
        super().add_cmdline_args(parser, partial_opt)
        add = parser.add_argument_group("CEM teachers").add_argument
        add("--comet", default="mini", help=COMET_HELP)
        add(
            "--shuffle-commonsense",
            type="bool",
            default=False,
            help="Give each example another's inferences, to measure what they add.",
        )
        add("--reply-candidates", type=int, help="Offer this many training replies as candidates; 200 for ir_baseline.")
        add("--eval-conversations", type=int, help="Keep only this many conversations of valid and test.")
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        # The data is small, and streaming would write a file of counts beside it.
        datatype = opt["datatype"].replace(":stream", "")
        self.id = self.ID
        super().__init__(Opt(opt, datatype=datatype, datafile=datatype.split(":")[0]), shared)
        self.common: dict[str, Any] = shared["common"] if shared else {"served": 0, "candidates": self._candidates()}

    def episodes(self, split: str) -> list[Episode]:
        raise NotImplementedError

    def setup_data(self, split: str) -> Iterator[tuple[Message, bool]]:
        for episode in self.episodes(split)[: None if split == "train" else self.opt.get("eval_conversations")]:
            for index, message in enumerate(episode):
                yield message, index == 0

    def share(self) -> dict[str, Any]:
        return {**super().share(), "common": self.common}

    def meet(self, agent: Any) -> None:
        """Called by the world, since a teacher can't otherwise tell what its agent needs."""
        self.common["served"] = getattr(agent, "episodes_seen", 0)
        self.common["dictionary"] = getattr(agent, "dict", None)
        source = agent.responder.commonsense if hasattr(agent, "responder") else None
        is_asked_for = "comet" in self.opt.get("override", {}) and not hasattr(agent, "responder")
        if is_asked_for and not isinstance(agent, DictionaryAgent):
            source = load_source(
                self.opt["comet"], best_device(self.opt.get("gpu", -1), self.opt.get("no_cuda", False))
            )
        if source is None:
            return
        messages = [message for episode in self.data.data for message in episode]
        queries = [query_for(source, history) for episode in self.data.data for history in _histories(episode)]
        inferences = cached_inferences(source, queries, self.opt["datapath"])
        if self.opt.get("shuffle_commonsense"):
            Random(0).shuffle(inferences)
        for message, found in zip(messages, inferences, strict=True):
            message.force_set("commonsense", found)
            message.force_set("commonsense_source", source.fingerprint)

    def next_episode_idx(self, num_eps: int | None = None, loop: bool | None = None) -> int:
        """ParlAI draws with replacement, which leaves a third of the data out of each epoch."""
        if not self.random:
            return super().next_episode_idx(num_eps, loop)
        epoch, place = divmod(self.common["served"] * num_workers() + get_rank(), self.num_episodes())
        self.common["served"] += 1
        return _shuffled(self.num_episodes(), f"{self.opt.get('seed')} {epoch}")[place]

    def get(self, episode_idx: int, entry_idx: int = 0) -> Message:
        message = super().get(episode_idx, entry_idx)
        if self.common["candidates"]:
            message["label_candidates"] = self.common["candidates"]
        return message

    def custom_evaluation(self, teacher_action: Message, labels: Sequence[str] | None, model_response: Message) -> None:
        reported = model_response.get("metrics") or {}
        metrics: dict[str, Any] = {}
        if labels and model_response.get("text") is not None:
            metrics |= reply_metrics(model_response["text"], labels)
        if (label := teacher_action.get("emotion")) and (guess := model_response.get("emotion")):
            metrics |= emotion_metrics(label, guess, model_response.get("emotion_probs") or [label])
        if labels and not self.training and reported.get("ppl") is not None and reported.get("ppl_reply") is None:
            metrics |= self._perplexities(labels[0], reported)
        for name, metric in metrics.items():
            if reported.get(name) is None:
                self.metrics.add(name, metric)

    def _perplexities(self, reply: str, reported: dict[str, Any]) -> dict[str, Any]:
        """For a stock generator, which reports only ParlAI's own `ppl`."""
        dictionary = self.common.get("dictionary")
        if dictionary is None or reported.get("ltrunc", 0) > 0:  # A cut reply's loss is not the reply's.
            return {}
        unknown = dictionary.txt2vec(reply).count(dictionary[dictionary.unk_token])
        return perplexities(reported["ppl"]._numer, reply, unknown, len(dictionary))

    def _candidates(self) -> list[str]:
        count = self.opt.get("reply_candidates")
        count = _RETRIEVAL_CANDIDATES * (self.opt.get("model") == "ir_baseline") if count is None else count
        if count <= 0:
            return []
        replies = sorted({message["labels"][0] for episode in self.episodes("train") for message in episode})
        return Random(0).sample(replies, min(count, len(replies)))


def _histories(episode: Episode) -> Iterator[list[str]]:
    history: list[str] = []
    for message in episode:
        yield [*history, message["text"]]
        history += [message["text"], message["labels"][0]]


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: str) -> list[int]:
    return Random(seed).sample(range(count), count)
