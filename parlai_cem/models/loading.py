"""Which responder a model file holds."""

from parlai_cem.data.errors import InputError
from parlai_cem.models.cem.responder import CemResponder
from parlai_cem.models.lm.responder import LmResponder
from parlai_cem.models.trainable import Origin, Trainable

RESPONDERS: dict[str, type[Trainable]] = {"cem": CemResponder, "coral": LmResponder}


def check_extension(origin: Origin, asked_for: str | None) -> None:
    """A file only names the class that trained it. Importing that class is the user's decision."""
    if origin.is_own and (needed := origin.header.get("agent")) not in (None, asked_for):
        raise InputError(
            f"{origin.file} was trained by the agent {needed}. "
            f"If you trust that code, add -m {needed}, or pass the class as `agent` to parlai_cem.load."
        )
