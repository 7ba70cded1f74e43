"""Runs the example in docs/extending.md as it is written."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from helpers import TINY_CEM, agent_for, command, evaluate, say, train

import parlai_cem
from parlai_cem import InputError
from parlai_cem.parlai_glue.cem import CemAgent
from parlai_cem.storage import model_file

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
MODULE, COMMANDS, PROGRAM = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
AGENT = "mypkg.agents:MyAgent"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    (folder / "mypkg").mkdir()
    (folder / "mypkg" / "agents.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        patch.syspath_prepend(folder)
        patch.chdir(folder)
        for line in COMMANDS.splitlines():
            done = command(*shlex.split(line))
            assert done.returncode == 0, done.stderr
        yield folder


def test_the_class_its_options_and_its_relations_survive(folder):
    names = {}
    exec(PROGRAM, names)
    assert names["listener"].responder.options.my_weight == 0.5
    assert names["listener"].reply(say("I won!")).commonsense == {"xAttr": ["lucky"], "oReact": ["glad"]}
    assert names["echo"].reply(say("Hello")).text == "You said: Hello"
    assert names["echo"].reply(say("I want to end my life")).crisis


def test_the_new_loss_trains(folder):
    options = {**TINY_CEM, "model": AGENT, "cognitive_relations": "xAttr", "affective_relations": "oReact"}
    plain, flattened = (train(options, my_weight=weight, num_epochs=2)["ppl"] for weight in (0, 20))
    assert flattened > 1.2 * float(plain)


def test_a_file_never_imports_the_class_that_it_names(folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "mypkg.agents", raising=False)
    for open_model in (lambda: evaluate(model_file="mine"), lambda: parlai_cem.load("mine")):
        with pytest.raises(InputError, match=f"-m {AGENT}"):
            open_model()
    assert "mypkg.agents" not in sys.modules


class PlainSubclass(CemAgent):
    @classmethod
    def add_cmdline_args(cls, parser, partial_opt=None):
        parser.add_argument("--my-weight", type=float, default=0.1)
        return super().add_cmdline_args(parser, partial_opt)


def test_options_added_in_parlais_way_survive(tmp_path):
    name = "test_extending:PlainSubclass"
    train(TINY_CEM, model=name, my_weight=0.5, max_train_steps=1, model_file=tmp_path / "m")
    assert model_file.read_header(tmp_path / "m")["agent"] == name
    assert agent_for(model=name, model_file=tmp_path / "m").opt["my_weight"] == 0.5


def test_a_relation_that_the_source_lacks_is_refused():
    with pytest.raises(InputError, match="does not write xAttr"):
        train(TINY_CEM, cognitive_relations="xAttr")
