import csv
import json
from collections import Counter

import numpy as np
import openpyxl
import pytest
from helpers import SAMPLE, TINY_CEM, evaluate, train

from parlai_cem.cli import main
from parlai_cem.evaluation import scores
from parlai_cem.evaluation.judge import fleiss_kappa, sign_test
from parlai_cem.evaluation.scores import Bootstrap
from parlai_cem.parlai_glue import provenance, runner
from parlai_cem.storage.model_file import release

TURNS = 5


def compare(folder, *arguments):
    main(["compare", "-t", "cem:sample", "-o", str(folder), *map(str, arguments)])
    return json.loads((folder / "report.json").read_text())


def test_compare_agrees_with_eval_model_and_runs_nothing_twice(trained, tmp_path, monkeypatch):
    (tmp_path / "theirs.txt").write_text("<script>alert(1)</script>\r\n" * TURNS)
    systems = [trained["cem"], f"Coral={trained['coral']}", "repeat_label", tmp_path / "theirs.txt"]
    report = compare(tmp_path, *systems)
    cem, coral, labels, _ = (system["scores"] for system in report["systems"])
    expected = evaluate(model_file=trained["cem"])
    assert {name: score["value"] for name, score in cem.items()} == pytest.approx(
        {name: float(expected[name]) for name in cem}
    )
    assert labels["avg_bleu"]["value"] == pytest.approx(100)
    assert not coral["ppl"]["comparable"]
    assert coral["ppl_reply"]["p_value"] is not None
    assert "<script>" not in (tmp_path / "report.html").read_text()
    monkeypatch.setattr(runner, "_evaluate", pytest.fail)
    assert compare(tmp_path, *systems) == report


@pytest.mark.parametrize("options", [[], ["--common-turns"]])
def test_replies_are_never_paired_with_turns_by_guess(tmp_path, options):
    (tmp_path / "short.txt").write_text("Oh no.\n" * 3)
    with pytest.raises(SystemExit, match=f"3 replies, and the task has {TURNS}"):
        compare(tmp_path, "repeat_label", tmp_path / "short.txt", *options)


def test_replies_to_cems_view_of_the_test_split_are_accepted(real_data, tmp_path):
    report = compare(tmp_path, real_data / "replies" / "moel.txt", "-t", "cem", "-dt", "test", "--common-turns")
    assert report["systems"][0]["scores"]["dist2"]["value"] == pytest.approx(2.8858, abs=1e-3)


def test_a_file_is_scored_whole_unless_a_system_learned_from_it(tiny, tmp_path):
    rows = [(n, f"Chat {n}", f"So that was chat {n} then.") for n in range(40)]
    (tmp_path / "chats.csv").write_text(
        "chat,role,text\n" + "".join(f"{n},kim,{a}\n{n},peer,{b}\n" for n, a, b in rows)
    )
    (tmp_path / "gold.txt").write_text("".join(f"{reply}\n" for *_, reply in rows))
    task = ["-t", "cem:file", "--dialogue-file", tmp_path / "chats.csv", "--listener-names", "peer"]
    report = compare(tmp_path, tmp_path / "gold.txt", *task)
    assert (len(report["turns"]), report["systems"][0]["scores"]["avg_bleu"]["value"]) == (40, pytest.approx(100))
    assert 10 < len(compare(tmp_path, "repeat_label", *task, "--dialogue-split=1,1,0")["turns"]) < 30
    options = {"task": "cem:file", "dialogue_file": tmp_path / "chats.csv", "listener_names": "peer"}
    valid = train(tiny["cem"], **options, model_file=tmp_path / "m", max_train_steps=1)
    assert len(compare(tmp_path, tmp_path / "m", *task)["turns"]) == valid["exs"]


def test_results_are_made_again_when_the_code_the_source_or_the_training_data_changes(tmp_path, monkeypatch):
    package, chats = tmp_path / "package", tmp_path / "chats.csv"
    package.mkdir()
    chats.write_text(SAMPLE.read_text())
    monkeypatch.setattr(provenance, "_PACKAGE", package)
    changes = {
        chats: SAMPLE.read_text() + "99,user,New,,train\n99,bot,Newer,,\n",
        package / "a.py": "",
        package / "comet_a.safetensors": "",
    }
    for count, (path, content) in enumerate([(chats, chats.read_text()), *changes.items()], 1):
        path.write_text(content)
        compare(tmp_path, "ir_baseline", "-t", "cem:file", "--dialogue-file", chats)
        assert len(list((tmp_path / "records").iterdir())) == count


def test_a_bare_model_file_is_a_model(trained, tmp_path):
    release(trained["cem"], tmp_path / "ours.safetensors")
    assert "ppl" in compare(tmp_path, tmp_path / "ours.safetensors")["systems"][0]["scores"]


@pytest.mark.parametrize("conversations", [1, 3, 8, 30])
def test_equal_systems_are_seldom_called_different(conversations, monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 99)
    random, gold = np.random.default_rng(0), [runner.GoldTurn(["Hi"] * n, ["Oh"], None) for n in (1, 3)] * conversations

    def estimates(bootstrap):
        losses, words = random.gamma(2, 5, len(gold)), random.choice(list("abcdefghijkl"), (len(gold), 3)).tolist()
        return bootstrap._from_sums([(x, 5) for x in losses], scores._perplexity), bootstrap._distinct(words, 2)

    bootstrap = Bootstrap(gold)
    trials = [
        [a.p_value(b) for a, b in zip(estimates(bootstrap), estimates(bootstrap), strict=True)] for _ in range(150)
    ]
    assert (np.array(trials) <= 0.05).mean(0).max() <= (0.085 if conversations > 5 else 0)


def test_a_recipe_trains_and_releases(tmp_path):
    recipe = {"train": {**TINY_CEM, "num_epochs": 1}, "systems": {"Ours": {"train": {}, "release": "out/model"}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    (system,) = compare(tmp_path, tmp_path / "recipe.yaml")["systems"]
    assert system["scores"]["ppl"]["value"] == pytest.approx(
        float(evaluate(model="cem", model_file=tmp_path / "out/model")["ppl"])
    )


def test_intervals_and_paired_tests_match_theory():
    gold = [runner.GoldTurn(["Hi"], ["Hello"], "sad")] * 400
    right = np.random.default_rng(0).permutation(400)
    bootstrap = Bootstrap(gold)
    half, slightly_more = (
        bootstrap.estimates([runner.Answer(None, sums={"emotion_acc": (n < count, 1)}) for n in right])["emotion_acc"]
        for count in (200, 212)
    )
    assert half.interval() == pytest.approx((0.451, 0.549), abs=0.008)
    assert half.p_value(half) == 1
    # The intervals overlap, yet one system is never wrong where the other is right.
    assert half.p_value(slightly_more) < 0.005


def test_kappa_and_the_sign_test_match_worked_examples():
    votes = [Counter(win=3), Counter(win=2, lose=1), Counter(lose=3), Counter(win=1, lose=1, tie=1)]
    chance = (6**2 + 5**2 + 1) / 12**2
    assert fleiss_kappa(votes) == pytest.approx((7 / 12 - chance) / (1 - chance))
    assert sign_test([Counter(win=2, lose=1)] * 9 + [Counter(lose=1), Counter(tie=3)]) == pytest.approx(22 / 1024)


def test_sheets_are_blind_and_come_back_from_any_spreadsheet(tmp_path, capsys):
    (tmp_path / "ours.txt").write_text("=1+1\n" * TURNS)
    (tmp_path / "theirs.txt").write_text("i am sorry .\n" * TURNS)
    compare(tmp_path, tmp_path / "ours.txt", tmp_path / "theirs.txt")
    main(["judge", "sheet", str(tmp_path), "-o", str(tmp_path), "--seed", "1"])
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        title, header, *rows = csv.reader(file)
    assert {tuple(row[2:4]) for row in rows} == {("'=1+1.", "I am sorry."), ("I am sorry.", "'=1+1.")}
    filled = [[*row[:4], *("ab" if "=" in row[2] else "BA"), " Tie"] for row in rows]
    with (tmp_path / "one.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([title, header, *filled[::-1], []])
    workbook = openpyxl.Workbook()
    for row in [header, *filled]:
        workbook.active.append(row)
    workbook.save(tmp_path / "two.xlsx")
    capsys.readouterr()
    main(["judge", "score", *(str(tmp_path / name) for name in ("key.json", "one.csv", "two.xlsx"))])
    table = [[cell.strip() for cell in line.split("|")[2:6]] for line in capsys.readouterr().out.splitlines()[2:5]]
    assert table == [
        ["coherence", "100.0", "0.0", "0.0"],
        ["empathy", "0.0", "100.0", "0.0"],
        ["informativeness", "0.0", "0.0", "100.0"],
    ]
    with pytest.raises(SystemExit, match=r"sheet\.csv, line 3: coherence"):
        main(["judge", "score", str(tmp_path / "key.json"), str(tmp_path / "sheet.csv")])
