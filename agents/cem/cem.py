from parlai_cem.cem.agent import CemAgent

__all__ = ["CemAgent"]
