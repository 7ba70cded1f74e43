"""`-m coral`."""

from parlai_cem.models.lm.responder import LmResponder
from parlai_cem.parlai_glue.agent import ListenerAgent


class CoralAgent(ListenerAgent):
    KIND = "coral"
    RESPONDER = LmResponder
