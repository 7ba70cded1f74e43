import json
from collections import Counter

import pytest
from helpers import SAMPLE, read_conversations, task_messages, train
from hypothesis import given
from hypothesis import strategies as st
from parlai.core.agents import Agent

from parlai_cem import InputError
from parlai_cem.data.dialogue_files import Exchange, read_dialogue_file, split_of, without_contacts

HEADER = "conversation,speaker,text\n"
CLEAN = 'conversation,speaker,text,emotion\n1,Client,"Caf\u00e9 shut; I\u2019m sad, really.",sad\n1,Agent,Oh no.,\n'
EXPECTED = [(Exchange("Caf\u00e9 shut; I\u2019m sad, really.", "Oh no.", "sad"),)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16"),
        f"[Exported today]\n{CLEAN}".encode(),
        f"My chats,,,\n\n{CLEAN},,,\n".encode(),
        'sep=;\n Text ;SPEAKER;Conversation ID;Emotion\n"Caf\u00e9 shut; I\u2019m sad, really.";user;1;Sad \n\n'
        "Oh no.;BOT\n".encode(),
        b"conversation\tspeaker\ttext\temotion\n1\tlistener\tHello.\n1\tuser\tCaf\xc3\xa9 shut;\tsad\n"
        b"1\tuser\tI\xe2\x80\x99m sad, really.\n1\tlistener\tOh no.\n",
        json.dumps(
            {
                "emotion": "sad",
                "messages": [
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
        ("conversation,speaker,text\n1,peer,Hi\n1,member,Oh\n", "among: peer, member.*--listener-names"),
        (HEADER + "1,user,Hi\n11,bot,Oh\n1,user,So\n1,bot,Yes\n", "line 3: this is the only row"),
        (HEADER + "1,user,Hi\n1,bot,Oh\n2,user,A pup!\n1,bot,Nice\n", "line 4: .*line 5.*leave out 1"),
        ("conversation,speaker,text,emotion\n1,user,I failed, badly\n", "line 2: a comma in the text"),
        (HEADER + "1,user,Tr\u00e8s triste\n1,bot,caf\udce9\n", "line 3: this is not UTF-8"),
        ("conversation,speaker,text,split\n1,user,Hi,train\n1,bot,Oh,test\n", "line 2: a conversation's split"),
        ('{"messages": []}\n{"messages": [', "line 2: not JSON"),
        ('{"messages": [{"role": "user"}]}', "line 1: Each message needs text"),
        ("conversation,speaker,text\n1,user,Hi\n", "no conversation"),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(tmp_path, content, cause):
    (tmp_path / "chats.csv").write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=f"chats.csv.*{cause}"):
        read_conversations(tmp_path / "chats.csv")


@pytest.mark.parametrize(
    "content",
    [
        "id,chat_id,time,role,message\n1,c,9,system,Joined\n2,c,9,operator,Yo\n3,c,9,visitor,Hi\n4,c,9,operator,Oh\n",
        "conversation,utterance_idx,speaker,text\n1,1,client,Hi\n1,2,listener,Oh\n",
        HEADER + "0,user,Gone\n1,,\n,user,Hi\n,bot,Oh\n",
        '{"id": 1, "messages": [{"role": "visitor", "text": "Hi"}, {"Role": "Agent", "text": "Oh"}]}',
        '{"dialog": [{"speaker": "usr", "text": "Hi"}, {"speaker": "sys", "text": "Oh"}]}',
        '[\n  {"dialog": [{"speaker": "seeker", "content": "Hi"}, {"speaker": "supporter", "content": "Oh"}]}\n]',
    ],
)
def test_exports_of_every_kind(tmp_path, content):
    (tmp_path / "file").write_text(content)
    assert read_conversations(tmp_path / "file") == [(Exchange("Hi", "Oh", ""),)]


def test_named_listeners_are_the_targets_whoever_opens(tmp_path):
    (tmp_path / "file").write_text(
        HEADER + "1,Peer,Hello\n1,member,Sad\n1,peer,Why?\n2,Kim,Tired\n2,peer,Oh\n3,Al,Hi\n"
    )
    found = read_dialogue_file(tmp_path / "file", ["peer"])
    assert [conversation[0].reply for conversation in found.conversations] == ["Why?", "Oh"]
    assert (
        "speaker: member, kim, al; listener: peer. Used 2 conversations, 2 listener turns and 4 rows" in found.summary
    )
    assert "1 conversations with no answer (from line 7), and 2 rows" in found.summary
    with pytest.raises(InputError, match="nobody called pear"):
        read_dialogue_file(tmp_path / "file", ["pear"])


def test_chats_mixed_in_order_of_time_come_apart(tmp_path):
    (tmp_path / "file").write_text(HEADER + "1,user,A\n2,user,B\n1,bot,a\n3,user,C\n2,bot,b\n")
    assert [c[0][:2] for c in read_conversations(tmp_path / "file")] == [("A", "a"), ("B", "b")]


def test_esconv_trains_the_supporters_side(real_data):
    path = real_data / "esconv" / "valid.txt"
    said = [
        " ".join(u["text"].split()) for line in path.open() for u in json.loads(line)["dialog"] if u["speaker"] == "sys"
    ]
    conversations = read_conversations(path)
    assert len(conversations) == 195
    assert all(conversation[-1].reply.startswith(tuple(said)) for conversation in conversations)


def texts_by_split(path, **options):
    datatypes = {"train": "train:evalmode", "valid": "valid", "test": "test"}
    options |= {"task": "cem:file", "dialogue_file": path}
    return {
        split: {m["text"] for m in task_messages(Agent({}), datatype=d, **options)} for split, d in datatypes.items()
    }


def write_chats(path, numbers):
    path.write_text(HEADER + "".join(f"{row},user,Chat {n}\n{row},bot,Oh\n" for row, n in enumerate(numbers)))
    return path


def test_adding_conversations_moves_none_between_splits(tmp_path):
    few, many = (texts_by_split(write_chats(tmp_path / "file", ns)) for ns in (range(60), [*range(300, -1, -1), 7]))
    assert all(few[split] < many[split] for split in few)
    assert sum(map(len, many.values())) == 301


@given(st.integers(0, 99))
def test_splits_have_their_shares(seed):
    counts = Counter(split_of((Exchange(f"{seed} {n}", "Oh", ""),), (6, 3, 1)) for n in range(1000))
    assert [counts["train"], counts["valid"], counts["test"]] == pytest.approx([600, 300, 100], abs=60)


def test_own_split_files_are_kept_out_of_training(tmp_path):
    own = {"valid_file": write_chats(tmp_path / "valid", [1, 99]), "test_file": write_chats(tmp_path / "test", [98])}
    found = texts_by_split(write_chats(tmp_path / "train", range(30)), **own)
    assert found == {
        "train": {f"Chat {n}" for n in range(30) if n != 1},
        "valid": {"Chat 1", "Chat 99"},
        "test": {"Chat 98"},
    }


def test_a_run_needs_no_test_split(tiny, tmp_path):
    options = {
        "task": "cem:file",
        "dialogue_file": write_chats(tmp_path / "file", range(20)),
        "dialogue_split": "1,1,0",
    }
    assert train(tiny["cem"], **options, max_train_steps=1)["exs"] > 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call (555) 010-4477, or +44 7700 900123.", "Call [phone], or [phone]."),
        ("It's 07700900123 or jo.b+x@mail.example.org.", "It's [phone] or [email]."),
        ("Try 988 or 116 123. I owe $1200000 since 2019-2023, due 2027-01-03.", None),
    ],
)
def test_contacts_are_masked(text, expected):
    assert without_contacts((Exchange(text, text, ""),), Counter())[0][:2] == (expected or text,) * 2


def test_training_text_is_masked_by_default(tmp_path, capsys):
    (tmp_path / "file").write_text(
        SAMPLE.read_text() + "99,user,I am jo@example.org,,train\n99,bot,Ring 555 010 4477,,\n"
    )
    assert "I am [email]" in texts_by_split(tmp_path / "file")["train"]
    assert "Masked 1 phone numbers and 1 emails" in capsys.readouterr().err
    assert "I am jo@example.org" in texts_by_split(tmp_path / "file", mask_contacts=False)["train"]
