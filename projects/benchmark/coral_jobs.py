"""Coral against the same model in plain transformers, at the same precision and its best batch size."""

from collections.abc import Callable, Sequence
from typing import Any

from timing import Measured, rate, sample_turns, training_rate

from parlai_cem.data.messages import to_messages


def coral_train_plain(scale: int) -> Measured:
    import peft
    import torch
    from torch.nn.utils.rnn import pad_sequence

    from parlai_cem.nn.hardware import mixed_precision

    model, coral = _plain_model()
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-3)

    def step(turns: list[Any]) -> None:
        pairs = [(coral.prompter.prompt_ids(t.history), [*coral.token_ids(t.references[0]), coral.end]) for t in turns]
        ids = pad_sequence([torch.tensor(prompt + reply) for prompt, reply in pairs], True, -1)
        labels = pad_sequence([torch.tensor([-100] * len(prompt) + reply) for prompt, reply in pairs], True, -100)
        optimizer.zero_grad()
        with mixed_precision(ids.device):
            loss = model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0, labels=labels).loss
        loss.backward()
        optimizer.step()

    return _at_best_size(step, sample_turns(48 * scale, "train:evalmode"), (2, 4, 8, 16), "turns, padded")


def coral_train(scale: int) -> Measured:
    return training_rate(16 * scale, 3, model="coral", emotion_head=False), "turns, the same parameters trained"


def coral_generate_plain(scale: int) -> Measured:
    return _at_best_size(_plain_generate(), sample_turns(64 * scale, "test"), (8, 32, 64), "test turns")


def coral_generate(scale: int) -> Measured:
    from parlai.core.agents import create_agent
    from parlai.scripts.eval_model import setup_args

    from parlai_cem.data.turns import Turn
    from parlai_cem.models.responder import Steering

    agent = create_agent(setup_args().parse_kwargs(model_file="zoo:coral"))
    size = agent.opt["batchsize"]
    turns = [Turn(turn.history) for turn in sample_turns(4 * size * scale, "test")]
    batches = [turns[:2], *(turns[start : start + size] for start in range(0, len(turns), size))]
    per_batch = rate(lambda batch: agent.responder.generate(batch, Steering()), batches)
    return per_batch * len(turns) / (len(batches) - 1), "test turns, as eval_model batches them"


def coral_chat_plain(scale: int) -> Measured:
    return _at_best_size(_plain_generate(), sample_turns(25 * scale), (1,), "replies")


def coral_chat(scale: int) -> Measured:
    import parlai_cem

    listener = parlai_cem.load("zoo:coral")
    return rate(
        listener.reply, [to_messages(turn.history) for turn in sample_turns(25 * scale)]
    ), "replies, with the guard"


def _plain_model() -> tuple[Any, Any]:
    """zoo:coral's weights in transformers' own layers, and its responder, for the same prompts."""
    from parlai.core.agents import create_agent_from_model_file

    from parlai_cem.nn.pretrained import load_causal_model
    from parlai_cem.storage.hub import model_folder

    coral = create_agent_from_model_file("zoo:coral").responder
    model = load_causal_model(coral.options.base_model, model_folder(coral.options.base_model))
    model.load_state_dict(coral.network.lm.state_dict())
    del coral.network, coral.forward
    return model, coral


def _at_best_size(work: Callable[[list[Any]], None], turns: list[Any], sizes: Sequence[int], what: str) -> Measured:
    rates = {}
    for size in sizes:
        batches = [turns[start : start + size] for start in range(0, len(turns), size)]
        rates[size] = rate(work, [turns[:1], *batches]) * len(turns) / len(batches)
    best = max(sizes, key=lambda size: rates[size])
    return rates[best], f"{what}, batch {best}"


def _plain_generate() -> Callable[[list[Any]], None]:
    import torch
    from torch.nn.utils.rnn import pad_sequence

    from parlai_cem.data.turns import Turn

    model, coral = _plain_model()

    def reply(turns: list[Any]) -> None:
        ids = pad_sequence([torch.tensor(coral.prompt(Turn(turn.history))) for turn in turns], True, -1, "left")
        limit = coral.options.max_reply_length
        model.generate(ids.clamp(min=0), attention_mask=ids >= 0, max_new_tokens=limit, do_sample=False)

    return reply


JOBS = [coral_train_plain, coral_train, coral_generate_plain, coral_generate, coral_chat_plain, coral_chat]
