"""Trains and evaluates systems through ParlAI's own loop and worlds, keeping a record of each turn."""

import gc
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from parlai.core.agents import create_agent
from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.core.worlds import create_task
from parlai.scripts import eval_model, train_model
from tqdm import tqdm

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import key_for, write_whole
from parlai_cem.evaluation.recipe import Options, System
from parlai_cem.evaluation.records import SUMMED_METRICS, Answer, GoldTurn, Result
from parlai_cem.parlai_glue import mends
from parlai_cem.parlai_glue.metrics import emotion_metrics
from parlai_cem.parlai_glue.provenance import provenance
from parlai_cem.parlai_glue.run_files import trained_on
from parlai_cem.parlai_glue.task_text import emotion_label, read_task
from parlai_cem.storage.model_file import is_ours, read_header, release


def gold_turns(data: Options) -> list[GoldTurn]:
    teacher = create_task_agent_from_taskname(_parse(eval_model, data))[0]
    turns: list[GoldTurn] = []
    history: list[str] = []
    while not teacher.epoch_done():
        message = teacher.act()
        references = list(message.get("eval_labels", ()))
        turns.append(GoldTurn([*history, message.get("text", "")], references, emotion_label(message)))
        history = [] if message["episode_done"] else turns[-1].history + references[:1]
    return turns


def learns_from(system: System, data: Options) -> bool:
    """Whether the system draws on the dialogue file's train split, or was trained on it."""
    model = system.options.get("model_file") or ""
    if system.train is not None or system.options.get("model") == "ir_baseline" or data.get("reply_candidates"):
        return True
    if is_ours(model):
        return Path(data.get("dialogue_file", "")).is_file() and trained_on(model, data["dialogue_file"])
    return Path(f"{model}.opt").is_file() and bool(Opt.load(f"{model}.opt").get("dialogue_file"))


def run(system: System, data: Options, gold: list[GoldTurn], folder: Path) -> Result:
    """The system's answers, from `folder` if this very evaluation has finished before."""
    gc.collect()  # ParlAI's worlds hold the last system's model in reference cycles.
    options = {**data, **system.options}
    if system.train is not None:
        teacher_options = {name: value for name, value in data.items() if name != "datatype"}
        options["model_file"] = _train(teacher_options | system.train, folder)
        options |= {"model": system.train["model"]} if "model" in system.train else {}
    if system.release:
        release(options["model_file"], system.release)
        options.setdefault("model", read_header(system.release)["kind"])
        options["model_file"] = str(system.release)
    opt = _parse(eval_model, options)
    if opt.get("model_file") and not Path(opt["model_file"]).exists():
        raise InputError(f"{system.name}: there is no model file at {opt['model_file']}.")
    offers_replies = opt.get("model") == "ir_baseline" or opt.get("reply_candidates")
    inputs = [options, [asdict(turn) for turn in gold], _training_data(opt) if offers_replies else None]
    record = folder / "records" / f"{key_for([inputs, provenance(opt, opt.get('model_file'))])}.json"
    if not record.exists() or opt.get("engine_url"):  # Nothing tells us when an endpoint changes.
        write_whole(record, json.dumps(asdict(_evaluate(system.name, opt))))
    saved = json.loads(record.read_text())
    return Result([Answer(**answer) for answer in saved["answers"]], saved["tokenizer"])


def _training_data(opt: Opt) -> str:
    return key_for([read_task(opt, split) for split in ("train", "valid")])


def _train(options: Options, folder: Path) -> str:
    opt = _parse(train_model, options)
    key = key_for([options, _training_data(opt), provenance(opt, opt.get("init_model"))])
    path = options.get("model_file") or str(folder / "models" / key / "model")
    finished = Path(f"{path}.finished")
    if finished.exists() and finished.read_text() != key:
        raise InputError(f"{path} was trained with other options, data or code. Delete its files, or name another.")
    opt = _parse(train_model, {**options, "model_file": path})
    # Our agents' loop knows a finished run. A stock agent's would train again, over its best model.
    if opt.get("train_loop") or not finished.exists():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if opt["seed"] is not None:
            train_model.set_seed(opt["seed"])
        for _ in train_model.TrainLoop(opt).train_steps():
            pass
        finished.write_text(key)
    return path


def _evaluate(name: str, opt: Opt) -> Result:
    # A saved `skip_generation` would turn off a stock agent's replies.
    opt["override"].setdefault("skip_generation", False)
    opt["override"].setdefault("datatype", opt["datatype"])
    agent = create_agent(opt)
    world = create_task(opt, agent)
    answers: dict[tuple[int, int], Answer] = {}
    with tqdm(desc=name, total=world.num_examples(), unit=" turns", disable=None) as progress:
        while not world.epoch_done():
            world.parley()
            for lane in getattr(world, "worlds", [world]):
                (message, reply), teacher = lane.get_acts(), lane.get_task_agent()
                if not message.is_padding():
                    metrics = reply.get("metrics", {})
                    if (label := emotion_label(message)) and (guess := reply.get("emotion")):
                        metrics = emotion_metrics(label, guess, reply.get("emotion_probs") or [label]) | metrics
                    sums = {n: (metrics[n]._numer, metrics[n]._denom) for n in SUMMED_METRICS if n in metrics}
                    answer = Answer(reply.get("text"), reply.get("emotion"), reply.get("commonsense"), sums)
                    answers[teacher.episode_idx, teacher.entry_idx] = answer
                    progress.update()
    return Result([answers[place] for place in sorted(answers)], _tokenizer(agent))


def _tokenizer(agent: Any) -> str | None:
    if hasattr(agent, "responder"):
        return key_for(sorted(agent.responder.tokens())) if hasattr(agent.responder, "tokens") else None
    return key_for([type(agent.dict).__name__, sorted(agent.dict.keys())]) if hasattr(agent, "dict") else None


def _parse(script: Any, options: Options) -> Opt:
    mends.apply()
    try:
        return script.setup_args().parse_kwargs(**options)
    except (KeyError, ValueError) as error:
        raise InputError(f"ParlAI refused the options {options}: {error}") from error
    except ImportError as error:
        raise InputError(f"No file, zoo model, agent or task matches {options}: {error}") from error
