"""`-m cem --base-model`, its commonsense source and its engine."""

import pytest
from helpers import CPU, agent_for, evaluate, say, train

import parlai_cem
from parlai_cem import InputError
from parlai_cem.commonsense.loading import load_source
from parlai_cem.data.turns import RELATIONS, Turn
from parlai_cem.models.lm.engine import EngineResponder
from parlai_cem.models.lm.model import Example, _shared_rows
from parlai_cem.models.responder import Steering
from parlai_cem.nn import gguf_files
from parlai_cem.storage import model_file
from parlai_cem.storage.zoo import shipped

TALK = ["My cat is ill.", "Oh no, what is wrong?", "She will not eat.", "Poor thing.", "Yes.", "Good luck."]


@pytest.fixture(scope="module")
def engine(cem_over_lm):
    responder = parlai_cem.load(cem_over_lm, avoid_repeats=False, no_cuda=True).responder
    assert isinstance(responder, EngineResponder)
    return responder


def test_it_learns_with_all_three_losses(cem_over_lm, bases):
    report = evaluate(model_file=cem_over_lm, datatype="train:evalmode")
    untrained = evaluate(model="cem", base_model=bases["llama"], datatype="train:evalmode")
    assert report["ppl"] < 0.5 * float(untrained["ppl"])
    assert report["emotion_acc"] > 0.3
    assert agent_for(model_file=cem_over_lm).responder.objective.weights == (1, 0.3, 1.5)
    assert all("lora_" in name for name in model_file.read_tensors(cem_over_lm, "model."))


def test_each_message_keeps_its_inferences_so_a_conversation_takes_one_pass(cem_over_lm):
    cem = agent_for(model_file=cem_over_lm).responder
    turns = cem.prepared([Turn(TALK[:n], TALK[n]) for n in (1, 3, 5)])
    assert turns[2].earlier_inferences == [turns[1].inferences, turns[0].inferences]
    examples = [Example(cem.prompt(turn), [*cem.token_ids(turn.reply), cem.end]) for turn in turns]
    assert _shared_rows(examples) == [[2, 1, 0]]
    feelings, want = turns[0].inferences["xReact"][:2], turns[0].inferences["xWant"][0].removeprefix("to ")
    expected = f"Listen with empathy.<|stop|>> {TALK[0]} [ {' '.join(feelings)}; {want}<|stop|>"
    assert cem.prompter.tokenizer.decode(examples[0].prompt, clean_up_tokenization_spaces=False) == expected


def test_the_inferences_reach_the_loss(cem_over_lm):
    with_them, without = (evaluate(model_file=cem_over_lm, use_inferences=use)["ppl"] for use in (True, False))
    assert float(with_them) != pytest.approx(float(without), rel=1e-3)


def test_options_of_the_other_kind_of_cem_are_refused(tiny, cem_over_lm):
    with pytest.raises(InputError, match="--variant does not apply"):
        train(tiny["coral"], model="cem", variant="transformer")
    with pytest.raises(InputError, match=r"llama\.cpp can't be used"):
        parlai_cem.load(cem_over_lm, engine="llama.cpp", inference="beam", beam_size=2)


def test_fine_tuning_needs_no_base_model_option(cem_over_lm, tmp_path):
    train({"model": "cem", "task": "cem:sample"}, init_model=cem_over_lm, model_file=tmp_path / "m", max_train_steps=1)
    assert model_file.read_header(tmp_path / "m")["options"] == model_file.read_header(cem_over_lm)["options"]


def test_the_chat_source_reads_a_message_in_its_conversation():
    source = load_source("chat", CPU)
    talks = [[news, "Tell me more.", "yeah"] for news in ("My mother died last night.", "I got the job!")]
    sad, glad = source.infer([source.query(talk) for talk in talks])
    assert not set(sad["xReact"][:2]) & set(glad["xReact"][:2])
    assert all(list(found) == list(RELATIONS) for found in source.infer(["", "word " * 3000, "</s>"]))


def test_the_chat_source_has_no_malice_to_pin_on_a_victim():
    banks = model_file.read_header(shipped("comet_chat"))["phrases"]
    aims = {word for relation in ("xIntent", "xWant") for phrase in banks[relation] for word in phrase.split()}
    assert not aims & {"hurt", "harm", "kill", "mean", "revenge"}


def test_the_engine_agrees_with_pytorch(cem_over_lm, engine):
    reference = parlai_cem.load(cem_over_lm, engine="torch", avoid_repeats=False).responder
    turns = engine.prepared([Turn([text]) for text in TALK] + [Turn(TALK[:n]) for n in (3, 5)] * 2)
    pairs = list(zip(*(r.generate(turns, Steering(max_tokens=2)) for r in (engine, reference)), strict=True))
    assert sum(ours.text == theirs.text for ours, theirs in pairs) >= 8
    for ours, theirs in pairs:
        assert ours.emotion_probs == pytest.approx(theirs.emotion_probs, abs=0.08)


def test_the_engine_reads_only_what_is_new_in_a_conversation(engine, monkeypatch):
    read, complete = [], engine._engine.complete

    def counted(request):
        answer = complete(request)
        read.append(answer["timings"]["cache_n"])
        return answer

    first = engine.prepared([Turn(TALK[:3])])
    engine.generate(first, Steering())
    engine.generate(engine.prepared([Turn([f"Another chat, {n}"]) for n in range(7)]), Steering())
    monkeypatch.setattr(engine._engine, "complete", counted)
    engine.generate(engine.prepared([Turn(TALK[:5])]), Steering())
    assert read[0] >= len(engine.prompter.prompt_ids(TALK[:3]))


def test_a_batch_of_long_conversations_fits_the_cache(engine):
    turns = engine.prepared([Turn([f"{n} " + "my cat is ill " * 300]) for n in range(9)])
    assert len(engine.generate(turns, Steering(max_tokens=1))) == 9


def test_an_interrupted_conversion_leaves_nothing_behind(bases, tmp_path, monkeypatch):
    def interrupted(writer):
        writer.write_header_to_file()
        raise KeyboardInterrupt

    monkeypatch.setattr(gguf_files, "_finish", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gguf_files.write_model(type(tmp_path)(bases["llama"]), tmp_path / "model.gguf", four_bits=True)
    assert not list(tmp_path.iterdir())


def test_chat_leaves_no_inferences_on_disk(cem_over_lm, tmp_path):
    assert parlai_cem.load(cem_over_lm, datapath=str(tmp_path)).reply(say(*TALK[:3])).commonsense
    assert not list(tmp_path.iterdir())
