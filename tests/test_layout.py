import ast
import sys
from pathlib import Path

import pytest
from helpers import command

import parlai_cem

ROOT = Path(parlai_cem.__file__).parent
LAYERS = ["data", "storage", "nn", "commonsense", "models", "chat", "evaluation", "parlai_glue"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_folder_has_a_place_in_the_layout():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (ROOT / layer).rglob("*.py"):
        for package, *rest in (name.split(".") for name in imports_of(path)):
            assert package != "parlai" or layer == "parlai_glue", path
            assert package != "parlai_cem" or rest[0] in allowed, (path, rest)


def test_no_modules_import_each_other_in_a_circle():
    from graphlib import TopologicalSorter

    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    graph = {
        module: {part for name in imports_of(path) for part in (name, name.rpartition(".")[0]) if part in paths}
        for module, path in paths.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(paths)


def test_chat_the_server_and_infer_import_no_parlai():
    program = """
import sys, parlai_cem, parlai_cem.chat.server.app
from parlai_cem.cli import main
assert parlai_cem.load("zoo:cem_small").reply([{"role": "user", "content": "I won!"}]).text
main(["infer"])
assert not [name for name in sys.modules if name.split(".")[0] == "parlai"]
"""
    done = command(sys.executable, "-c", program, text="I won!")
    assert done.returncode == 0, done.stderr


def test_the_mends_wait_until_an_agent_is_used():
    program = """
import sys
from parlai.scripts.train_model import TrainLoop, setup_args
before = sys.excepthook, TrainLoop.__new__
import parlai.agents.cem.cem, parlai.agents.coral.coral, parlai.tasks.cem.agents, parlai_cem.parlai_glue.runner
assert (sys.excepthook, TrainLoop.__new__) == before
setup_args().parse_kwargs(model="cem")
assert sys.excepthook != before[0] and TrainLoop.__new__ != before[1]
"""
    done = command(sys.executable, "-c", program)
    assert done.returncode == 0, done.stderr
