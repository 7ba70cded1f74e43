"""`parlai interactive` for our agents: a notice first, and the reasons behind each reply in brief."""

from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.tasks.interactive.worlds import InteractiveWorld
from parlai.utils.strings import colorize

from parlai_cem.chat.guard.replies import NOTICE

_EMOTIONS_SHOWN = 3
_RELATION_NAMES = {"xReact": "feels", "xIntent": "meant", "xNeed": "needed", "xWant": "wants", "xEffect": "then"}


class TerminalChat(InteractiveWorld):
    def __init__(self, opt: Opt, agents: list[Any], shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, agents, shared)
        print(NOTICE)
        if (listener := getattr(agents[1], "listener", None)) and listener.persona.greeting:
            print(listener.persona.greeting)

    def parley(self) -> None:
        person, listener = self.agents
        try:
            message = person.act()
            if "text" not in message:  # the end of piped input
                print()
                return
            listener.observe(message)
            reply = listener.act()
        except StopIteration:
            self.reset()
            self.finalize_episode()
            return
        except KeyboardInterrupt:
            person.finished = True
            print()
            return
        self.acts[:] = message, reply
        person.observe(reply)
        for line in describe(reply):
            print(colorize(f"  {line}", "field"))
        self.update_counters()


def describe(reply: Message) -> list[str]:
    lines = []
    if reply.get("emotion_probs"):
        likeliest = list(reply["emotion_probs"].items())[:_EMOTIONS_SHOWN]
        lines.append("emotion: " + ", ".join(f"{name} {probability:.0%}" for name, probability in likeliest))
    if reply.get("commonsense"):
        found = reply["commonsense"]
        names = _RELATION_NAMES | {relation: relation for relation in found if relation not in _RELATION_NAMES}
        parts = (f"{name} {found[relation][0]}" for relation, name in names.items() if found.get(relation))
        lines.append("commonsense: " + "; ".join(parts))
    return lines
