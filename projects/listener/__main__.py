"""Has listeners answer fixed cases, and scores judges' blind ratings of them. docs/listener.md has the steps."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cases
import sheets

import parlai_cem
from parlai_cem.data.messages import to_messages


def write_cases(options: argparse.Namespace) -> None:
    found = cases.human_life() if options.set == "human_life" else cases.build(options.set, options.esconv)
    options.output.write_text(json.dumps(found), encoding="utf-8")


def answer(options: argparse.Namespace) -> None:
    """All cases take their first turn, then their second, so that a batch is as large as it can be."""
    found = [{**case, "replies": []} if _is_due(case, options) else None for case in _read(options.cases)]
    is_peer = options.model.endswith(".gguf")
    if is_peer:
        from peer import Peer

        peer = Peer(options.model)
    else:
        listener = parlai_cem.load(options.model, **json.loads(options.options))
    while waiting := [case for case in found if case and len(case["replies"]) < len(case["turns"])]:
        if is_peer:  # One conversation at a time keeps its cache.
            waiting = waiting[:1]
        talks = [_messages(case) for case in waiting]
        replies = map(peer.reply, talks) if is_peer else listener.reply_batch(talks)
        for case, reply in zip(waiting, replies, strict=True):
            case["replies"].append(asdict(reply))
    options.output.write_text(json.dumps(found), encoding="utf-8")


def _is_due(case: cases.Case, options: argparse.Namespace) -> bool:
    return options.kind in (None, case["kind"]) and (case["rated"] or not options.rated_only)


def _messages(case: cases.Case) -> list[dict[str, str]]:
    texts = list(case["history"])
    for message, reply in zip(case["turns"], [*case["replies"], None], strict=False):
        texts += [message, reply["text"]] if reply else [message]
    return to_messages(texts)


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)

    def step(name: str, run: Any) -> Any:
        subparser = steps.add_parser(name)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    add = step("cases", write_cases)
    add("set", choices=[*cases.SETS, "human_life"])
    add("output", type=Path)
    add("--esconv", type=Path, help="ESConv's valid.txt")
    add = step("answer", answer)
    add("cases", type=Path)
    add("model", help="a zoo name, a model file, or the peer's .gguf")
    add("output", type=Path)
    add("--options", default="{}", help="JSON, for parlai_cem.load")
    add("--kind", help="answer only this kind of case")
    add("--rated-only", action="store_true", help="leave out the openings that count only for the mood")
    add = step("sheet", lambda o: sheets.write({path.stem: _read(path) for path in o.answers}, o.output))
    add("output", type=Path)
    add("answers", type=Path, nargs="+")
    add = step("score", lambda o: print(sheets.score(o.key, o.ratings)))
    add("key", type=Path)
    add("ratings", type=Path, nargs="+")
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    arguments.run(arguments)
