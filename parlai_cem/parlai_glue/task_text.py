"""Reads a task's text and emotion labels, to size a model before it is built."""

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.teachers import create_task_agent_from_taskname
from parlai.tasks.tasks import ids_to_tasks
from parlai.utils.distributed import all_gather_list

from parlai_cem.models.trainable import TrainingText


def emotion_label(message: Message) -> str | None:
    # The jsonfile task nests a turn's extra fields.
    return message.get("emotion") or message.get("x_turn", {}).get("emotion")


def read_task(opt: Opt, split: str) -> TrainingText:
    texts, emotions = [], set()
    datatype = "train:ordered" if split == "train" else split
    for task in ids_to_tasks(opt["task"]).split(","):
        teacher = create_task_agent_from_taskname(Opt(opt, task=task, datatype=datatype, batchsize=1))[0]
        while not teacher.epoch_done():
            message = teacher.act()
            texts += [message.get("text") or "", *message.get("labels", message.get("eval_labels", ()))]
            emotions.add(emotion_label(message))
    if split != "train":
        # ParlAI shares these splits out among distributed workers.
        texts = [text for share in all_gather_list(texts) for text in share]
    return TrainingText(texts, sorted(emotion for emotion in emotions if emotion))
