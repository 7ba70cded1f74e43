"""The helplines file."""

import re
from pathlib import Path

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_yaml

_EMERGENCY_NUMBERS = ("911", "999", "112")
_DIRECTORY = "https://findahelpline.com"


def read_helplines(file: str | None) -> str:
    """As a list with one to a line."""
    path = Path(file) if file else Path(__file__).with_name("helplines.yaml")
    content = read_yaml(path)
    entries = content.get("helplines") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not entries:
        raise InputError(f"{path} needs a `helplines` list, with a `name` and a `contact` in each entry.")
    for number, entry in enumerate(entries, 1):
        # YAML reads an unquoted 0800 or 13:11 as some other number.
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("name", "contact")):
            raise InputError(f"{path}: helpline {number} needs a `name` and a `contact`. Put quotes around numbers.")
    return "\n".join(f"- {entry['name']}: {entry['contact']}" for entry in entries)


def links(helplines: str) -> dict[str, str]:
    """Where each number and address in the list leads. Nothing else on the chat page ever becomes a link."""
    found = {number: f"tel:{number}" for number in _EMERGENCY_NUMBERS}
    for contact in re.findall(r"https?://[^\s,]+[^\s,.)]|\+?\(?\d(?:[ ()-]{0,2}\d){2,}", helplines):
        is_for_texts = re.search(rf"(?i)(?<!call or )\btext (?:\w+ to )?{re.escape(contact)}", helplines)
        scheme = "sms:" if is_for_texts else "tel:"
        found[contact] = contact if contact.startswith("http") else scheme + re.sub(r"[^+\d]", "", contact)
    return found | {_DIRECTORY: _DIRECTORY}
