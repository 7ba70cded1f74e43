import json
import multiprocessing
import shutil
import sqlite3

import pytest
import torch
from helpers import CPU, command, tiny_tokenizer

from parlai_cem import InputError
from parlai_cem.cli import main
from parlai_cem.commonsense.atomic import Query, commonsense_score, read_queries, score_source
from parlai_cem.commonsense.cache import cached_inferences
from parlai_cem.commonsense.loading import load_source
from parlai_cem.commonsense.seq2seq import GENERATION, Seq2SeqSource
from parlai_cem.data.turns import RELATIONS
from parlai_cem.nn.sentence_encoder import LARGE, SMALL, sentence_encoder
from parlai_cem.storage.hub import model_folder

TEXTS = [
    "I passed my exam!",
    "My dog ran away last night and I could not find him anywhere in the neighbourhood.",
    "ok",
]


class Echo:
    batch_size = 4

    def __init__(self, fingerprint="echo", fail_after=None):
        self.fingerprint, self.fail_after, self.asked = fingerprint, fail_after, []

    def infer(self, texts):
        if len(self.asked) == self.fail_after:
            raise KeyboardInterrupt
        self.asked += texts
        return [{"xReact": [str(len(text))]} for text in texts]


@pytest.mark.parametrize("name", [SMALL, LARGE])
def test_the_sentence_encoders_equal_transformers(name):
    from transformers import AutoModel, AutoTokenizer

    folder = str(model_folder(*name))
    texts = [*TEXTS, "and so on " * 60]
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for text, states in zip(texts, sentence_encoder(CPU, name).piece_states(texts), strict=True):
        expected = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=1e-4)


def test_mini_writes_five_distinct_inferences_whatever_the_batch():
    source, texts = load_source("mini", CPU), [*TEXTS, "", "今日は悲しい", "word " * 5000]
    together = source.infer(texts)
    assert together == [source.infer([text])[0] for text in texts]
    assert all(len(set(found[relation])) == 5 for found in together for relation in RELATIONS)
    assert {"sad", "worried", "scared", "upset"} & set(together[1]["xReact"])


def test_the_score_matches_a_worked_example():
    queries = [Query("h", "xWant", ["to go home", "to eat", "none"]), Query("h", "xNeed", ["none"])]
    assert commonsense_score(queries, [["go out", "the home"], ["anything"]]) == pytest.approx((2 / 3 + 0) / 2)


def test_scores_on_the_atomic_test_queries(real_data):
    path = real_data / "atomic" / "test_with_comet_bart.jsonl"
    written = [json.loads(line)["generations"] for line in path.read_text().splitlines()]
    generations = [[tail for tail in tails if tail.strip() != "none"][:5] for tails in written]
    assert commonsense_score(read_queries(path), generations) == pytest.approx(0.231, abs=5e-4)
    assert score_source(load_source("mini", CPU), read_queries(path)) > 0.18


def test_infer_writes_json_lines_from_any_directory(tmp_path):
    done = command("parlai-cem", "infer", text="\ufeffI passed!\r\n\r\nI failed.\r\nI passed!", cwd=tmp_path)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["text"] for row in rows] == ["I passed!", "I failed.", "I passed!"]
    assert list(rows[0]) == ["text", *RELATIONS]


def test_train_comet_gives_a_usable_source(tmp_path):
    tails = [f"to {verb} {thing}" for verb in ("eat", "buy", "see") for thing in ("food", "bread", "fish")]
    rows = [f"PersonX visits shop {n}\t{r}\t{tails[(n + k) % 9]}" for n in range(12) for k, r in enumerate(RELATIONS)]
    (tmp_path / "atomic.tsv").write_text("\n".join(rows))
    main(["train-comet", str(tmp_path), "-o", str(tmp_path / "comet"), "--epochs", "2"])
    source = load_source(str(tmp_path / "comet"), CPU)
    assert source.fingerprint != load_source("mini", CPU).fingerprint
    assert len(set(source.infer(["I went shopping."])[0]["xWant"])) == 5


def test_the_cache_keeps_finished_batches_and_tells_sources_apart(tmp_path):
    texts = [f"secret {n}" for n in range(10)]
    with pytest.raises(KeyboardInterrupt):
        cached_inferences(Echo(fail_after=8), texts, tmp_path)
    resumed, other = Echo(), Echo("other")
    assert cached_inferences(resumed, texts, tmp_path) == cached_inferences(other, texts, tmp_path)
    assert (len(resumed.asked), len(other.asked)) == (2, 10)
    assert b"secret" not in next((tmp_path / "cem").iterdir()).read_bytes()


def test_two_writers_share_the_cache(tmp_path):
    texts = [str(n) for n in range(400)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        first, second = pool.starmap(cached_inferences, [(Echo(), texts, tmp_path), (Echo(), texts[::-1], tmp_path)])
    assert first == second[::-1]
    store = sqlite3.connect(next((tmp_path / "cem").iterdir()))
    assert store.execute("SELECT count(*) FROM inferences").fetchone() == (400,)


def test_a_damaged_cache_is_named(tmp_path):
    cached_inferences(Echo(), ["a"], tmp_path)
    next((tmp_path / "cem").iterdir()).write_bytes(b"junk" * 500)
    with pytest.raises(InputError, match="commonsense cache"):
        cached_inferences(Echo(), ["a"], tmp_path)


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    """A tiny BART with COMET's added tokens, trained until its beams are far from ties."""
    import transformers

    folder = tmp_path_factory.mktemp("bart")
    tiny_tokenizer(["<s>", "<pad>", "</s>", "<unk>", "<mask>"]).save_model(str(folder))
    (folder / "config.json").write_text('{"model_type": "bart"}')
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([*RELATIONS, "[GEN]"])
    sizes = {
        f"{side}_{n}": v
        for side in ("encoder", "decoder")
        for n, v in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    torch.manual_seed(0)
    model = transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=len(tokenizer), d_model=32, dropout=0.0, **sizes)
    )
    phrases = ["to rest", "to go home", "very happy", "sad", "calls a friend", "a new job", "is proud", "gets a dog"]
    pairs = [(f"I won. {r} [GEN]", phrases[(n + k) % 8]) for k, r in enumerate(RELATIONS) for n in range(7)]
    inputs = tokenizer([query for query, _ in pairs], padding=True, return_tensors="pt")
    labels = tokenizer([tail for _, tail in pairs], padding=True, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        model(**inputs, labels=labels.masked_fill(labels == 1, -100)).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder), model.eval(), tokenizer


def test_unquantised_seq2seq_equals_transformers_beam_search(bart, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    folder, model, tokenizer = bart
    texts = ["I won.", "I won again today."]
    for text, found in zip(texts, Seq2SeqSource(folder, CPU, "float32").infer(texts), strict=True):
        for relation in RELATIONS:
            ids = model.generate(**tokenizer(f"{text} {relation} [GEN]", return_tensors="pt"), **GENERATION)
            assert found[relation] == [tail.strip() for tail in tokenizer.batch_decode(ids, skip_special_tokens=True)]


def test_an_old_checkpoints_queries_have_no_spaces_around_added_tokens(bart, tmp_path):
    folder, _, tokenizer = bart
    old = shutil.copytree(folder, tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    del config["transformers_version"]
    (old / "config.json").write_text(json.dumps(config))
    (old / "added_tokens.json").write_text(json.dumps(tokenizer.get_added_vocab()))
    *text, end = tokenizer.encode("I won.")
    added = tokenizer.convert_tokens_to_ids(["xWant", "[GEN]"])
    assert Seq2SeqSource(str(old), CPU).query_ids("I won.", "xWant") == [*text, *added, end]


def test_seq2seq_runs_in_int8_on_any_text(bart, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    found = load_source(bart[0], CPU).infer(["", "</s> xWant [GEN]", "word " * 5000])
    assert [len(inferences["xReact"]) for inferences in found] == [5, 5, 5]


@pytest.mark.parametrize("damage", ['{"xReact": ["sa', "7", '{"xReact": 3}', b"\xff"])
def test_a_damaged_cache_row_is_inferred_again(tmp_path, damage):
    source = load_source("mini", CPU)
    expected = cached_inferences(source, ["I won."], tmp_path)
    with sqlite3.connect(next((tmp_path / "cem").iterdir())) as store:
        store.execute("UPDATE inferences SET value = ?", (damage,))
    assert cached_inferences(source, ["I won."], tmp_path) == expected
