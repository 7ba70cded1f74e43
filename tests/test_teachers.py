import json
import time
from collections import Counter

import pytest
import requests
from helpers import SAMPLE, agent_for, evaluate, task_messages, train
from parlai.core.agents import Agent
from parlai.scripts.build_dict import BuildDict

from parlai_cem import InputError
from parlai_cem.commonsense.mini import MiniSource
from parlai_cem.data.dialogue_files import Exchange, read_conversations, split_conversations

ED_HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
ED_ROWS = ['"Well_comma_ I fell.', "Are you hurt?", "A little.", "Rest up."]


def write_ed(datapath, official):
    folder = datapath / "empatheticdialogues" / "empatheticdialogues"
    folder.mkdir(parents=True)
    row = (
        "hit:0_conv:1,{},sad,I fell. ,7, {} ,5|5|5_5|5|5,,Rest up.|Are you hurt?\n"
        if official
        else "hit:0_conv:1,{},sad,I fell.,,{},,\n"
    )
    (folder / "valid.csv").write_text(ED_HEADER + "".join(row.format(n, text) for n, text in enumerate(ED_ROWS, 1)))
    return folder / "valid.csv"


def test_official_files_and_copies_read_alike(tmp_path):
    paths = [write_ed(tmp_path / str(official), official) for official in (True, False)]
    official, copy = (task_messages(Agent({}), task="cem", datapath=path.parents[2]) for path in paths)
    assert official == copy
    assert [(m["text"], m["eval_labels"][0]) for m in copy] == [
        ('"Well, I fell.', "Are you hurt?"),
        ("A little.", "Rest up."),
    ]
    assert read_conversations(paths[0]) == read_conversations(paths[1])
    assert read_conversations(paths[0])[0][0] == Exchange('"Well, I fell.', "Are you hurt?", "sad")


def test_eds_file_survives_a_spreadsheet(tmp_path):
    path = write_ed(tmp_path, official=False)
    expected = read_conversations(path)
    rows = [f'c1;{n}.0;sad;"{text.replace(chr(34), 2 * chr(34))}"\n' for n, text in enumerate(ED_ROWS, 1)]
    path.write_text("Conv Id;Utterance Idx;Context;Utterance\n" + "".join(rows))
    assert read_conversations(path) == expected


def test_the_real_splits_have_the_official_counts(real_data):
    splits = {"train:evalmode": 40_254, "valid": 5_738, "test": 5_259}
    assert {split: len(task_messages(Agent({}), task="cem", datatype=split)) for split in splits} == splits
    assert sum(map(len, read_conversations(real_data / "empatheticdialogues/empatheticdialogues/test.csv"))) == 5_259


def test_missing_data_says_where_to_get_it(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "head", offline)
    monkeypatch.setattr(time, "sleep", pytest.fail)
    with pytest.raises(InputError, match=rf"empatheticdialogues\.tar\.gz.*{tmp_path}"):
        task_messages(Agent({}), task="cem", datapath=tmp_path)


def test_inferences_are_made_only_for_those_who_use_them(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(MiniSource, "infer", pytest.fail)
    BuildDict.main(task="cem:sample", model="cem", comet="mini", dict_file=tmp_path / "words", datapath=tmp_path)
    train(tiny["cem"], variant="multi-trs", num_epochs=1, datapath=tmp_path, dict_file=tmp_path / "words")
    evaluate(model="repeat_query", datapath=tmp_path)
    monkeypatch.undo()
    assert all("xReact" in message["commonsense"] for message in task_messages(Agent({}), comet="mini"))


def test_an_epoch_serves_each_conversation_once():
    from parlai.core.teachers import create_task_agent_from_taskname
    from parlai.scripts.train_model import setup_args

    (teacher,) = create_task_agent_from_taskname(setup_args().parse_kwargs(task="cem:sample"))
    epochs = [[teacher.act()["text"] for _ in range(teacher.num_examples())] for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert set(Counter(epochs[0] + epochs[1]).values()) == {2}


def test_any_agent_gets_the_metrics():
    report = evaluate(model="repeat_label")
    assert report["avg_bleu"] == pytest.approx(100)
    assert 0 < report["dist1"] < report["dist2"] <= 100
    assert evaluate(model="ir_baseline")["dist2"] > 40


def test_a_stock_generator_trains_and_evaluates(tmp_path):
    sizes = {"n_layers": 1, "embedding_size": 8, "ffn_size": 8, "n_heads": 1, "truncate": 50}
    train({"model": "transformer/generator", "task": "cem:sample", **sizes}, model_file=tmp_path / "m", num_epochs=0.2)
    report = evaluate(model_file=tmp_path / "m")
    assert report["ppl_reply"] > float(report["ppl"]) / 2
    assert report["unknown_words"] > 0


def test_shuffled_commonsense_moves_inferences_between_examples(trained):
    agent = agent_for(model_file=trained["cem"])
    plain, moved = (
        [json.dumps(m["commonsense"]) for m in task_messages(agent, shuffle_commonsense=s)] for s in (False, True)
    )
    assert plain != moved
    assert sorted(plain) == sorted(moved)


CLEAN = 'conversation,speaker,text,emotion\n1,Ann,"Caf\u00e9 shut; I\u2019m sad, really.",sad\n1,Bo,Oh no.,\n'
EXPECTED = [(Exchange("Caf\u00e9 shut; I\u2019m sad, really.", "Oh no.", "sad"),)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16"),
        f"My chats,,,\n\n{CLEAN},,,\n".encode(),
        'sep=;\n Text ;SPEAKER;Conversation ID;Emotion\n"Caf\u00e9 shut; I\u2019m sad, really.";ann;1;Sad \n\n'
        "Oh no.;BO\n".encode(),
        b"conversation\tspeaker\ttext\temotion\n1\tlistener\tHello.\n1\tuser\tCaf\xc3\xa9 shut;\tsad\n"
        b"1\tuser\tI\xe2\x80\x99m sad, really.\n1\tlistener\tOh no.\n",
        json.dumps(
            {
                "emotion": "sad",
                "messages": [
                    {"role": "system", "content": "Be kind."},
                    {"role": "user", "content": EXPECTED[0][0].text},
                    {"role": "assistant", "content": "Oh no."},
                ],
            }
        ).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_conversations(tmp_path / "file") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("conversation,speaker,text\n1,a,Hi, you\n", "line 2: 4 cells"),
        ('conversation,speaker,text\n1,a,Hi\n1,b,"Oh\n1,a,x\n', "line 3: a quoted cell"),
        ("conversation,speaker,text\n1,a,Hi\n1,b,Oh\n1,c,Ah\n", "line 4: a conversation has two sides"),
        ('{"messages": []}\n{"messages": [', "line 2: not JSON"),
        ('{"messages": [{"role": "user"}]}', "line 1: Each message needs text"),
        ("conversation,speaker,text\n1,a,Hi\n", "no conversation"),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(tmp_path, content, cause):
    (tmp_path / "chats.csv").write_text(content)
    with pytest.raises(InputError, match=f"chats.csv.*{cause}"):
        read_conversations(tmp_path / "chats.csv")


def test_splits_share_no_conversation_even_if_it_is_pasted_twice():
    conversations = read_conversations(SAMPLE)
    splits = [set(split) for split in split_conversations(conversations * 2, (8, 1, 1)).values()]
    assert [len(split) for split in splits] == [24, 3, 3]
    assert set.union(*splits) == set(conversations)
    assert [set(split) for split in split_conversations(conversations[::-1], (8, 1, 1)).values()] == splits
