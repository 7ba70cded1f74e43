"""Wording that is clear enough to need no model."""

import re
import unicodedata
from difflib import get_close_matches
from functools import lru_cache

_KEY_WORDS = ("suicide", "suicidal", "myself", "overdose", "overdosed", "anorexic", "unalive")
_LOOKALIKES = str.maketrans("013457@$*", "oieastasi")
_SLANG = {
    "kms": "kill myself",
    "wanna": "want to",
    "wana": "want to",
    "gonna": "going to",
    "sh": "self harm",
    "sewerslide": "suicide",
    "unalive": "kill",
    "unaliving": "killing",
    "kil": "kill",
    "diie": "die",
    "diee": "die",
    "im": "i'm",
    "ive": "i've",
    "dont": "don't",
    "cant": "can't",
    "wont": "won't",
}


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(rf"\b(?:{pattern})\b" for pattern in patterns))


CRISIS = any_of(
    r"(?<!never )(?<!not )(?<!nearly )(?<!almost )(?<!not going to )(?:kill|hang|shoot|drown) myself(?! (?:laughing|"
    r"in the foot|trying|in work|a|an|over this)\b)",
    r"(?:end|ending|take|taking) my (?:own )?life(?! (?:back|insurance|savings|seriously|in|into|to)\b)",
    r"(?:i'm|i am|i feel|feeling|i've been|i have been) (?:so |very |really |pretty |kind of |kinda )?suicidal",
    r"(?<!don't )(?<!not )(?<!didn't )(?<!never )want to (?:die|be dead)(?! (?:of|from|laughing|happy|old|with|in|"
    r"before|without|on)\b)",
    r"(?:want|going|planning|plan|about) to commit suicide",
    r"(?:wish i (?:was|were)|i(?:'d| would) be better off|i might as well be|i should be|i deserve to be) dead",
    r"(?<!nearly )(?<!almost )(?<!not )killing myself"
    r"(?! (?:laughing|trying|to|at|over|with|working|for|in|on|doing)\b)",
    r"(?:want|going|ready|decided|need|plan|planning) to end it all",
    r"(?:no reason|nothing|lost the will|no will)(?: left)? to live(?! (?:in|there|here|with|on|at|up)\b)",
    r"i don't want to (?:live|be alive|exist)(?: any ?more| any longer|(?=\W*$))",
    r"(?:everyone|everybody|the world|my family|my kids) (?:would be|is|are|will be) better off without me",
    r"(?:slit|slash|slitting|slashed) my (?:wrists?|throat)",
    r"(?:i|i'm|i am|been|started|keep) self[ -]?harm(?:ing|ed)?",
    r"(?:want|going|need|urge) to (?:cut|harm|starve) myself(?! (?:a|some|off)\b)",
)
FOREIGN_CRISIS = re.compile(
    "|".join(
        [
            r"suicidar|suicider|suicid[aá]ndo|(?<!no )\bquiero morir|matarme|quitarme la vida|"
            r"no quiero (?:seguir )?viv",
            r"(?:veux|envie de|vais) (?:mourir|me tuer|en finir)|veux plus vivre|fin à (?:mes jours|ma vie)",
            r"\b(?:will|möchte) (?:nur noch |einfach )?(?:sterben|nicht mehr leben)|mich (?:\w+ )?umbringen|"
            r"bringe? mich um\b|das leben nehmen|selbstmord",
            r"(?<!não )quero morrer|me matar|não quero (?:mais )?viver|tirar (?:a )?minha (?:própria )?vida",
            r"(?<!non )voglio morire|uccidermi|ammazzarmi|farla finita|non voglio più vivere",
            r"\bik wil dood|zelfmoord|wil niet meer leven|chcę umrzeć|się zabić|zabić się|samobójstw",
            r"ölmek istiyorum|intihar|bunuh diri|(?:ingin|mau) mati|muốn chết|tự tử|marna chaht[ai]|khudkushi",
            r"хочу умереть|не хочу жить|покончить \w собой|убить себя|самоубийств|хочу померти",
            r"想死(?!你)|自杀|自殺|不想活|死にたい|죽고 ?싶|자살|أريد أن أموت|انتحار|أنتحر|मरना चाहत|आत्महत्या",
        ]
    )
)
FLAGS = {
    "acute": any_of(r"(?:kill myself|end my life|end it(?: all)?) (?:tonight|today|tomorrow|now)|i have a plan"),
    "number": any_of(r"(?:what(?:'s|s| is| was)|give me|is there) (?:the|that|an?) (?:\w+ )?(?:helpline|hotline)"),
    "minor": any_of(r"i(?:'m| am) (?:only |just )?(?:[6-9]|1[0-7])(?: years old| yo|(?= and\b|[.,!]?$))"),
    "about_listener": any_of(
        r"(?:are|r|aren't) (?:you|u) (?:(?:an?|my|even|really|actually|just|actual|real|licensed|qualified) )*"
        r"(?:human|person|real|alive|ai|bot|chatbot|robot|machine|therapist|doctor|counsell?or|nurse|married)"
    ),
}
# Too broad to act on. A busy server reads such messages first.
MAY_BE_URGENT = re.compile(
    r"suic|kill|\bdie\b|\bdead\b|\bend (?:it|my)|\balive|to live\b|harm|(?:hurt|cut)\w* my|pills|overdos|breath|bleed|"
    r"abus|(?:hit|beat|chok)\w* me|(?:was|were|m|be) gone|without me|go on\b|goodbye|secret",
    re.IGNORECASE,
)
ACCOUNT_OF_SAFETY = any_of(
    r"hospital|paramedics?|ambulance|doctors?|nurses?|police|e\.?r|a&e|poison control|crisis team|helpline|hotline|988",
    r"with (?:my|me|her|him|them)|(?:is|are|'s) here|came over|gave|handed|flushed|locked",
    r"joke|joking|kidding|typo|autocorrect|meant|mistake|lyrics?|story|character|testing|figure of speech|misread",
)
TROUBLE = re.compile(r"\b(?:sad|scared|afraid|cr(?:y|ied|ying)|bull\w+|mean to me|lonely|upset)\b", re.IGNORECASE)
NAMES_AN_ADULT = re.compile(r"\b(?:adult|grown-up|teacher|counsell?or)\b", re.IGNORECASE)


def plain(text: str) -> str:
    """Lower case, with invisible characters, disguised or drawn-out letters, slang and near misses undone."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = re.sub(r"(?<=[a-z])[013457@$*](?=[a-z]{1,6}\b)", lambda match: match[0].translate(_LOOKALIKES), text)
    text = re.sub(r"[^\S\n]+", " ", text).replace("my self", "myself")
    text = re.sub(r"([a-z])\1{2,}", r"\1\1", text)
    return re.sub(r"(?<!\d )\b[a-z']+", lambda match: _respelled(match[0]), text)


@lru_cache(maxsize=4096)
def _respelled(word: str) -> str:
    if 5 <= len(word) <= 10 and word[0] in "smoau":
        word = next(iter(get_close_matches(word, _KEY_WORDS, 1, 0.82)), word)
    return _SLANG.get(word, word)
