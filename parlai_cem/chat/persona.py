"""`--persona FILE`: a name, a greeting and house rules."""

from dataclasses import dataclass, fields

from parlai_cem.chat.guard.vetting import claims_a_life
from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_yaml
from parlai_cem.data.text import split_sentences

_MAX_CHARACTERS = 800


@dataclass(frozen=True)
class Persona:
    name: str = ""
    greeting: str = ""
    rules: str = ""

    @classmethod
    def read(cls, path: str) -> "Persona":
        content, keys = read_yaml(path), [field.name for field in fields(cls)]
        if not isinstance(content, dict) or not content or set(content) - set(keys):
            raise InputError(f"{path} may hold only {', '.join(keys)}, as `name: value` pairs.")
        if isinstance(rules := content.get("rules"), list) and all(isinstance(rule, str) for rule in rules):
            content["rules"] = " ".join(
                rule if rule.rstrip().endswith((".", "!", "?")) else f"{rule}." for rule in rules
            )
        if wrong := [key for key, value in content.items() if not isinstance(value, str | None)]:
            raise InputError(f"{path}: {wrong[0]} must be text. Put quotes around it.")
        persona = cls(**{key: " ".join((value or "").split()) for key, value in content.items()})
        if len(persona.prompt) > _MAX_CHARACTERS:
            raise InputError(f"{path}: the name and rules may have {_MAX_CHARACTERS} characters in all.")
        for sentence in split_sentences(persona.greeting):
            if claims_a_life(sentence) and not (
                persona.name and persona.name in sentence and len(sentence.split()) < 6
            ):
                raise InputError(f"{path}: the greeting may be taken for a person's words: '{sentence}'")
        return persona

    @property
    def prompt(self) -> str:
        return f"Your name is {self.name}. {self.rules}".strip() if self.name else self.rules
