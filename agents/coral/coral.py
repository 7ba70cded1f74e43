from parlai_cem.coral.agent import CoralAgent

__all__ = ["CoralAgent"]
