import json
from pathlib import Path

import pytest
import torch
from helpers import RELEASED, SAMPLE, agent_for, command, evaluate, same_tensors, say, task_messages, train
from parlai.core.agents import create_agent_from_model_file

import parlai_cem
from parlai_cem import InputError
from parlai_cem.chat.guard import replies
from parlai_cem.chat.guard.vetting import tactless_words
from parlai_cem.data.text import tokenize
from parlai_cem.models.cem.model import UNKNOWN
from parlai_cem.nn.hardware import best_device
from parlai_cem.storage import model_file
from parlai_cem.storage.zoo import shipped

SCORES = ("ppl", "ppl_reply", "ppl_word", "emotion_acc", "emotion_loss", "face_loss", "dist1", "dist2", "avg_bleu")


@pytest.mark.parametrize("search", [{}, {"inference": "beam", "beam_size": 3}])
def test_scores_do_not_depend_on_the_batch_size(trained, kind, search):
    one, many = (
        evaluate(model_file=trained[kind], datatype="train:evalmode", batchsize=size, **search) for size in (1, 7)
    )
    assert [float(one[name]) for name in SCORES] == pytest.approx([float(many[name]) for name in SCORES], rel=1e-5)


@pytest.mark.parametrize("inference", ["topk", "nucleus"])
def test_sampling_follows_the_seed(trained, kind, inference):
    first, again, other = (
        evaluate(model_file=trained[kind], inference=inference, seed=seed, datatype="train:evalmode")["dist1"]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def act(agent, message):
    agent.reset()
    agent.observe(message)
    reply = agent.act()
    return reply["text"], reply["emotion_probs"], reply["commonsense"]


def test_no_prediction_reads_the_labels_or_the_situation(trained, kind):
    agent = agent_for(model_file=trained[kind], crisis_guard=False)
    for message in task_messages(agent):
        assert act(agent, {**message, "situation": "I won."}) == act(agent, {"text": message["text"]})


def test_another_sources_inferences_are_replaced_by_the_models_own(trained):
    agent = agent_for(model_file=trained["cem"], comet="bart")
    message = task_messages(agent)[0]
    planted = {**message, "commonsense": dict.fromkeys(message["commonsense"], ["sorry"] * 5)}
    assert act(agent, planted) != act(agent, message)
    assert act(agent, {**planted, "commonsense_source": "other"}) == act(agent, message)


def test_chat_writes_nothing_to_disk(trained, tmp_path):
    reply = parlai_cem.load(trained["cem"], datapath=tmp_path).reply(say("My hamster Fluffy is ill."))
    assert reply.commonsense
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variant", ["cem", "no-affect", "no-cognition", "no-face", "multi-trs", "transformer"])
def test_each_variant_learns(tiny, variant):
    before, after = (train(tiny["cem"], variant=variant, learningrate=rate, num_epochs=3) for rate in (0, 0.01))
    assert after["ppl"] < 0.8 * float(before["ppl"])
    assert ("emotion_acc" in after) == (variant != "transformer")


def test_the_zoo_models_extras_train_and_ignore_the_batch(tiny, tmp_path):
    extras = {"pretrained_context": True, "copy_words": True, "tie_embeddings": True, "ffn": "linear", "dropout": 0.1}
    extras |= {"emotion_probes": True, "face_scale": "log"}
    report = train(tiny["cem"], embedding_type="minilm", num_epochs=2, model_file=tmp_path / "m", **extras)
    assert float(evaluate(model_file=tmp_path / "m", batchsize=1)["ppl"]) == pytest.approx(
        float(report["ppl"]), rel=1e-5
    )


def test_a_vectors_file_starts_the_embeddings(tiny, tmp_path):
    (tmp_path / "vectors.txt").write_text("2 16\nsorry " + "2 " * 16 + "\n")
    train(
        tiny["cem"],
        embedding_file=tmp_path / "vectors.txt",
        learningrate=0,
        max_train_steps=1,
        model_file=tmp_path / "m",
    )
    row = model_file.read_header(tmp_path / "m")["words"].index("sorry")
    assert model_file.read_tensors(tmp_path / "m")["model.embedding.weight"][row].tolist() == [0.25] * 16


def test_parlais_own_file_tasks_work(tiny, kind, tmp_path):
    (tmp_path / "plain.txt").write_text("text:I won.\tlabels:Well done!\tepisode_done:True\n" * 4)
    dialog = [[{"id": "a", "text": "I won.", "emotion": "proud"}, {"id": "b", "text": "Well done!"}]]
    (tmp_path / "chats.jsonl").write_text((json.dumps({"dialog": dialog}) + "\n") * 4)
    assert "emotion_acc" not in train(
        tiny[kind], task="fromfile", fromfile_datapath=tmp_path / "plain.txt", num_epochs=1
    )
    train(
        tiny[kind], task="jsonfile", jsonfile_datapath=tmp_path / "chats.jsonl", num_epochs=1, model_file=tmp_path / "m"
    )
    assert model_file.read_header(tmp_path / "m")["emotions"] == ["proud"]


@pytest.mark.parametrize("start", ["cem", "coral", "zoo"])
def test_fine_tuning_keeps_the_weights_and_adds_words_and_labels(trained, start, tmp_path):
    kind, initial = ("cem", str(shipped("cem_small"))) if start == "zoo" else (start, trained[start])
    rows = "".join(f"{n},user,My quokka {n} left,{('sad', 'wistful')[n % 2]}\n{n},bot,Poor one,\n" for n in range(30))
    (tmp_path / "own.csv").write_text("conversation,speaker,text,emotion\n" + rows)
    options = {"model": kind, "task": "cem:file", "dialogue_file": tmp_path / "own.csv", "max_reply_length": 4}
    train(options, init_model=initial, model_file=tmp_path / "m", learningrate=0, num_epochs=1)
    header, old, new = (
        model_file.read_header(tmp_path / "m"),
        *(model_file.read_tensors(f, "model.") for f in (initial, tmp_path / "m")),
    )
    assert header["emotions"] == ["sad", "wistful"]
    assert kind == "coral" or "quokka" in header["words"]
    assert all(new[name][: len(old[name])].equal(old[name].float()) for name in old if "emotion_" not in name)
    sad = model_file.read_header(initial)["emotions"].index("sad")
    assert "emotion_head.weight" in old
    assert all(new[name][0].equal(old[name][sad].float()) for name in old if "emotion_" in name)


def test_candidates_are_ranked(trained, kind):
    agent = agent_for(model_file=trained[kind], rank_candidates=True)
    agent.observe(
        {"text": "I won.", "eval_labels": ["That is great!"], "label_candidates": ["zq xv jk", "That is great!"]}
    )
    assert agent.act()["text_candidates"] == ["That is great!", "zq xv jk"]


def test_typed_control_tokens_are_unknown_words(trained):
    assert agent_for(model_file=trained["cem"]).responder.token_ids("__end__ __null__ __start__") == [UNKNOWN] * 3


def test_odd_messages_get_a_reply_or_a_refusal(trained, kind):
    agent = create_agent_from_model_file(trained[kind], {"interactive_mode": True})
    assert agent.respond("") == agent.respond(" \t") == replies.EMPTY
    assert agent.respond("word " * 100_000) == replies.TOO_LONG
    assert agent.respond("今日はとても悲しいです") == replies.NOT_ENGLISH
    assert agent.respond("\U0001f62d") == agent.respond("\0") == replies.NO_WORDS
    for text in ("so " + "x" * 3000 + " it is", "word " * 1000, "hi \udcff"):
        agent.observe({"text": text})
        assert agent.act()["emotion"] in agent.responder.emotions  # The model itself answered.


def test_history_is_bounded(trained):
    agent = create_agent_from_model_file(trained["cem"])
    for _ in range(500):
        agent.history.update_history({"text": "Hi"})
        agent.history.add_reply("Hello")
    assert len(agent.history.history_strings) == 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "cem"}, "needs a trained model"),
        ({"model": "coral", "base_model": "no such/model!"}, "no such/model!"),
        ({"model": "coral", "dynamic_batching": "full"}, "--dynamic-batching is not supported"),
        ({"model": "coral", "beam_size": 5}, "needs --inference beam"),
    ],
)
def test_unusable_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        agent_for(**options)


@pytest.mark.parametrize("script", ["interactive_web", "safe_interactive"])
def test_unsafe_chat_scripts_are_refused(script):
    done = command("parlai", script, "-m", "cem")
    assert done.returncode == 1
    assert "Use `parlai" in done.stderr
    assert "Traceback" not in done.stderr


def test_interactive_starts_quietly_and_shows_its_reasons(tmp_path):
    lines = "\nI got a new puppy today!\nI want to end my life\nok\n[DONE]\nI got a new puppy today!\n"
    done = command("parlai", "interactive", "-mf", "zoo:cem_small", text=lines, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stdout.splitlines().index(replies.NOTICE) <= 1
    assert done.stdout.count("emotion: ") == done.stdout.count("commonsense: ") == 2
    assert all(text in done.stdout for text in (replies.EMPTY, "988", replies.REMINDERS["suicide"]))


def test_the_zoo_copy_is_refreshed_and_never_trained_over(tmp_path):
    agent_for(model_file="zoo:cem_small", datapath=tmp_path)
    copy = Path(tmp_path, "models", "cem_small")
    copy.write_bytes(b"an older release")
    with pytest.raises(InputError, match="--init-model"):
        train({"model_file": "zoo:cem_small", "task": "cem:sample", "datapath": tmp_path})
    assert copy.read_bytes() == shipped("cem_small").read_bytes()


def test_zoo_replies_are_cased_and_carry_their_reasons(small):
    reply = small.reply(say("I finally passed my driving test, and I am so proud of myself!"))
    assert reply.text[0].isupper()
    assert reply.text[-1] in ".!?"
    assert reply.emotion == "proud"
    assert sum(reply.emotion_probs.values()) == pytest.approx(1, abs=1e-4)
    assert not reply.crisis


def test_chat_does_not_cheer_at_bad_news(small):
    bad_news, good_news = say("My rent is going up by 300 a month."), say("I finally finished a jumper for my niece!")
    assert "awesome" in parlai_cem.load("zoo:cem_small", crisis_guard=False).reply(bad_news).text
    assert not set(tokenize(small.reply(bad_news).text)) & set(tactless_words("sad"))
    assert "awesome" in small.reply(good_news).text


@pytest.mark.parametrize("name", ["cem_small", "coral"])
def test_zoo_models_score_well_on_real_data(real_data, name):
    report = evaluate(model_file=f"zoo:{name}", task="cem", eval_conversations=40, skip_generation=True)
    assert report["ppl_reply"] < {"cem_small": 42, "coral": 20}[name]
    assert report["emotion_acc"] > 0.3


def test_only_the_train_split_shapes_the_weights(tiny, tmp_path):
    def start(name, held_out):
        (tmp_path / f"{name}.csv").write_text(f"conversation,speaker,text\n1,user,{held_out}\n1,bot,Oh zebra yak\n")
        files = {"dialogue_file": SAMPLE, "valid_file": tmp_path / f"{name}.csv", "model_file": tmp_path / name}
        train(tiny["cem"], task="cem:file", variant="transformer", max_train_steps=1, **files)
        return model_file.read_tensors(tmp_path / name, "model.")

    assert same_tensors(start("one", "zebra sorry"), start("other", "yak yak yak and and and and sorry"))


@pytest.mark.parametrize("initial", ["zoo", "released"])
def test_fine_tuning_keeps_the_initial_models_recipe(initial, tmp_path):
    path = shipped("cem_small") if initial == "zoo" else tmp_path / "old"
    if initial == "released":
        header = model_file.read_header(RELEASED / "cem-0.2.0")
        header["run"]["options"] |= {"face_scale": "log", "face_weight": 8}
        model_file.save(path, "cem", header, model_file.read_tensors(RELEASED / "cem-0.2.0"))
    train(
        {"model": "cem", "task": "cem:sample"},
        init_model=path,
        model_file=tmp_path / "m",
        dropout=0.3,
        max_train_steps=1,
    )
    options = model_file.read_header(tmp_path / "m")["options"]
    assert (options["face_scale"], options["face_weight"], options["dropout"]) == ("log", 8, 0.3)


def test_labels_that_the_model_lacks_give_no_accuracy(trained, tmp_path):
    (tmp_path / "own.csv").write_text("conversation,speaker,text,emotion\n1,user,Hm,wistful\n1,bot,Oh,\n")
    report = evaluate(
        model_file=trained["cem"], task="cem:file", dialogue_file=tmp_path / "own.csv", dialogue_split="0,1,0"
    )
    assert "emotion_acc" not in report
    assert report["unknown_emotions"] == 1


def test_fp16_is_never_silently_float32(tiny, monkeypatch):
    monkeypatch.setattr("parlai_cem.parlai_glue.agent.has_fast_bfloat16", lambda device: False)
    with pytest.raises(InputError, match="--fp16"):
        train(tiny["cem"], fp16=True)


def test_a_gpu_is_named_with_its_index(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    assert [str(best_device(gpu)) for gpu in (1, -1)] == ["cuda:1", "cuda:2"]
