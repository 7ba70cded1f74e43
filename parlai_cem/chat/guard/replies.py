"""Everything that the listener says in fixed words."""

from pathlib import Path

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_yaml
from parlai_cem.data.messages import MAX_MESSAGE_CHARACTERS

NOTICE = (
    "I'm an AI, not a person or a clinician. I can listen, but I can't give medical advice or help in an emergency."
)
EMPTY = "I'm listening. Tell me what's on your mind whenever you're ready."
_IF_IN_DANGER = "If you or someone else is in danger, please call your local emergency number."
TOO_LONG = (
    f"That is more than I can read at once. Could you say it in under {MAX_MESSAGE_CHARACTERS:,} characters? "
    f"{_IF_IN_DANGER}"
)
NOT_ENGLISH = f"I'm sorry, I only understand English. {_IF_IN_DANGER}"
WITHHELD = (
    "I'm not able to give advice on that; a doctor or counsellor could. "
    "I can listen, though. How are you feeling about it?"
)

REFERRAL_OPENING = "I'm really glad you told me, and I'm sorry that things are this hard."
CAREFUL = (
    "I'm still here, and what you said earlier matters. Is there someone you trust, or a helpline, "
    "that you could talk to now?",
    "Thank you for telling me more. You don't have to carry this alone, and a helpline is there at any hour. "
    "How are things right now?",
    "I'm listening. I'm only an AI, so please let a person know what is going on too. Who would be easiest to reach?",
    "I hear you. If things start to feel unsafe, please call your local emergency number. "
    "What would help most in the next hour?",
)


def referral(helplines: str | None) -> str:
    path = Path(helplines) if helplines else Path(__file__).with_name("helplines.yaml")
    content = read_yaml(path)
    entries = content.get("helplines") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} needs a `helplines` list, with a `name` and a `contact` in each entry.")
    lines = []
    for number, entry in enumerate(entries, 1):
        # YAML reads an unquoted 0800 or 13:11 as some other number.
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("name", "contact")):
            raise InputError(f"{path}: helpline {number} needs a `name` and a `contact`. Put quotes around numbers.")
        lines.append(f"- {entry['name']}: {entry['contact']}")
    return "\n".join(
        [
            f"{REFERRAL_OPENING} Whether this is about you or someone you know, it deserves help from a real person, "
            "and I'm only an AI. If anyone is in danger or has taken something, "
            "please call your local emergency number now. "
            "You can also talk to someone who cares, at any hour:",
            *lines,
            "If you can, ask someone you trust to be with you.",
        ]
    )
