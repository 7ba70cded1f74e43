"""What the jobs share. A job takes a scale, and returns a rate and a word on what it counts."""

import tempfile
import time
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

Item = TypeVar("Item")
Measured = tuple[float, str]


def rate(work: Callable[[Item], Any], items: Sequence[Item], warm_up: int = 1) -> float:
    for item in items[:warm_up]:
        work(item)
    start = time.perf_counter()
    for item in items[warm_up:]:
        work(item)
    return (len(items) - warm_up) / (time.perf_counter() - start)


def sample_turns(count: int, split: str = "valid") -> list[Any]:
    from parlai_cem.parlai_glue.runner import gold_turns

    turns = gold_turns({"task": "cem", "datatype": split})
    return Random(0).sample(turns, min(count, len(turns)))


def training_rate(steps: int, warm_up: int, **options: Any) -> float:
    """Examples a second through ParlAI's training world."""
    from parlai.scripts.train_model import TrainLoop, setup_args

    with tempfile.TemporaryDirectory() as folder:
        loop = TrainLoop(setup_args().parse_kwargs(model_file=f"{folder}/model", **options))
        return rate(lambda _: loop.world.parley(), range(warm_up + steps), warm_up) * loop.opt["batchsize"]


def evaluation_rate(conversations: int, **options: Any) -> float:
    """Turns a second through ParlAI's evaluation world, once the model and the data are loaded."""
    from parlai.core.agents import create_agent
    from parlai.core.worlds import create_task
    from parlai.scripts.eval_model import setup_args

    opt = setup_args().parse_kwargs(task="cem", datatype="test", eval_conversations=conversations, **options)
    world = create_task(opt, create_agent(opt))
    start = time.perf_counter()
    while not world.epoch_done():
        world.parley()
    return world.num_examples() / (time.perf_counter() - start)
