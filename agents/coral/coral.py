from parlai_cem.parlai_glue.coral import CoralAgent

__all__ = ["CoralAgent"]
