import csv
import json
from collections import Counter

import numpy as np
import openpyxl
import pytest
from helpers import TINY_CEM, evaluate

from parlai_cem.cli import main
from parlai_cem.evaluation.judge import fleiss_kappa, sign_test
from parlai_cem.evaluation.scores import Bootstrap
from parlai_cem.parlai_glue import runner

TURNS = 5


def compare(folder, *arguments):
    main(["compare", *map(str, arguments), "-t", "cem:sample", "-o", str(folder)])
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


def test_a_reply_file_of_another_length_needs_common_turns(tmp_path):
    (tmp_path / "short.txt").write_text("Oh no.\n" * 3)
    with pytest.raises(SystemExit, match=f"3 replies, and the task has {TURNS}"):
        compare(tmp_path, tmp_path / "short.txt")
    assert len(compare(tmp_path, "repeat_label", tmp_path / "short.txt", "--common-turns")["turns"]) == 3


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
        bootstrap.estimates([runner.Answer(None, "sad" if n < count else "angry") for n in right])["emotion_acc"]
        for count in (200, 212)
    )
    assert half.interval() == pytest.approx((0.451, 0.549), abs=0.008)
    assert half.p_value(half) == 1
    # The intervals overlap, yet one system is never wrong where the other is right.
    assert half.p_value(slightly_more) < 0.002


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
