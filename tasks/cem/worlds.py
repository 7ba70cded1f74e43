"""ParlAI finds these by the task's name."""

from typing import Any

from parlai.core.opt import Opt
from parlai.core.worlds import DialogPartnerWorld

from parlai_cem.parlai_glue.terminal_chat import TerminalChat


class DefaultWorld(DialogPartnerWorld):
    def __init__(self, opt: Opt, agents: list[Any] | None = None, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, agents, shared)
        if agents:
            teacher, agent = agents
            teacher.meet(agent)


SampleWorld = FileWorld = DefaultWorld
InteractiveWorld = TerminalChat
