from parlai_cem.parlai_glue.cem import CemAgent

__all__ = ["CemAgent"]
