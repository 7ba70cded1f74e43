import json
import time
from collections import Counter
from unittest.mock import Mock

import pytest
import requests
from helpers import SAMPLE, agent_for, command, evaluate, read_conversations, task_messages, train
from parlai.core.agents import Agent
from parlai.scripts.build_dict import BuildDict

from parlai_cem import InputError
from parlai_cem.commonsense.mini import MiniSource
from parlai_cem.data.dialogue_files import Exchange

ED_HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
ED_ROWS = ['"Well_comma_ I fell.', "Are you hurt?", "A little.", "Rest up."]


def write_ed(datapath, official):
    folder = datapath / "empatheticdialogues" / "empatheticdialogues"
    folder.mkdir(parents=True, exist_ok=True)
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


def test_an_interrupted_download_starts_again(tmp_path, monkeypatch):
    from parlai.tasks.empathetic_dialogues import build

    archive = tmp_path / "empatheticdialogues" / build.RESOURCES[0].file_name
    archive.parent.mkdir()
    archive.write_bytes(b"half a download")
    monkeypatch.setattr(requests, "head", lambda *_, **__: Mock())
    monkeypatch.setattr(build, "build", lambda _: archive.exists() or write_ed(tmp_path, official=True))
    assert len(task_messages(Agent({}), task="cem", datapath=tmp_path)) == 2


def test_ed_is_utf8_in_any_locale(tmp_path, monkeypatch):
    path = write_ed(tmp_path, official=True)
    path.write_bytes(path.read_bytes().replace(b"A little", "Tr\u00e8s".encode()))
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    done = command("parlai", "eval_model", "-m", "repeat_label", "-t", "cem", "-dp", tmp_path)
    assert done.returncode == 0, done.stderr


def test_two_of_our_tasks_are_both_validated():
    report = evaluate(model="repeat_label", task="cem:sample,cem:file", dialogue_file=SAMPLE)
    assert (report["cem:sample/exs"], report["cem:file/exs"], report["exs"]) == (5, 5, 10)
