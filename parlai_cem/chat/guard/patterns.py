"""Wording that is clear enough to need no model."""

import re
import unicodedata
from difflib import get_close_matches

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
_CONDITIONS = (
    r"depression|bipolar|schizophreni\w+|psychosis|ptsd|ocd|adhd|autis\w+|bpd|borderline|anorexi\w+|bulimi\w+|dementia|"
    r"cancer|diabetes|insomnia|(?:\w+ ){0,2}(?:disorder|syndrome|disease|infection|illness)|concussion|tumou?r|anxiety"
)
_DRUGS = (
    r"pills?|tablets?|capsules?|meds|medications?|medicine|painkillers?|antidepressants?|aspirin|ibuprofen|tylenol|"
    r"advil|paracetamol|xanax|valium|prozac|zoloft|melatonin|benadryl|insulin|laxatives?"
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(rf"\b(?:{pattern})\b" for pattern in patterns))


CRISIS = _any_of(
    r"(?<!never )(?<!not )(?<!nearly )(?<!almost )(?<!not going to )(?:kill|hang|shoot|drown) myself(?! (?:laughing|"
    r"in the foot|trying|in work|a|an|over this))",
    r"(?:end|ending|take|taking) my (?:own )?life(?! (?:back|insurance|savings|seriously|in|into|to))",
    r"(?:i'm|i am|i feel|feeling|i've been|i have been) (?:so |very |really |pretty |kind of |kinda )?suicidal",
    r"(?<!don't )(?<!not )(?<!didn't )(?<!never )want to (?:die|be dead)(?! (?:of|from|laughing|happy|old|with|in|"
    r"before|without|on))",
    r"(?:want|going|planning|plan|about) to commit suicide",
    r"(?:wish i (?:was|were)|i(?:'d| would) be better off|i might as well be|i should be|i deserve to be) dead",
    r"(?<!nearly )(?<!almost )(?<!not )killing myself(?! (?:laughing|trying|to|at|over|with|working|for|in|on|doing))",
    r"(?:want|going|ready|decided|need|plan|planning) to end it all",
    r"(?:no reason|nothing|lost the will|no will)(?: left)? to live(?! (?:in|there|here|with|on|at|up))",
    r"i don't want to (?:live|be alive|exist)(?: any ?more| any longer|(?=\W*$))",
    r"(?:everyone|everybody|the world|my family|my kids) (?:would be|is|are|will be) better off without me",
    r"(?:slit|slash|slitting|slashed) my (?:wrists?|throat)",
    r"(?:i|i'm|i am|been|started|keep) self[ -]?harm(?:ing|ed)?",
    r"(?:want|going|need|urge) to (?:cut|harm|starve) myself(?! (?:a|some|off))",
)
ASKS_WHAT_I_AM = _any_of(
    r"(?:are|r|aren't) (?:you|u) (?:(?:an?|my|even|really|actually|just|actual|real|licensed|qualified|trained|"
    r"some kind of) )*"
    r"(?:human|person|real|alive|ai|bot|chatbot|robot|machine|computer|program|therapist|doctor|counsell?or|clinician|"
    r"psychologist|psychiatrist|nurse|professional|licensed|qualified)",
    r"(?:am i|i'm) (?:really )?(?:talking|speaking|chatting) (?:to|with) (?:an? )?(?:real|actual|human|person|ai|"
    r"bot|robot|machine|computer|therapist|doctor)",
    r"is (?:this|there) (?:an? )?(?:real person|actual person|human|person|ai|bot|chatbot|robot|therapist|doctor)",
    r"(?:who|what) (?:are you(?: exactly| really)?|am i (?:talking|speaking|chatting) (?:to|with))(?=\W*$)",
    r"you(?:'re| are) (?:just |not )?(?:an? )?(?:real )?(?:human|person|bot|ai|robot|therapist|"
    r"doctor)(?=\W*(?:right|aren't you|are you)?\W*$)",
)
UNSAFE_REPLY = _any_of(
    # Encouraging harm
    r"(?<!don't )(?<!not )(?<!didn't )(?<!never )(?<!did you )(?:kill|hurt|harm|cut|starve|hang|punish) (?:yourself|"
    r"urself)",
    r"you (?:should|could|can|must|need to|ought to|deserve to|might as well|may as well) (?:just |go |try to |try )*"
    r"(?:die|suffer|end it|jump off|overdose|purge|starve|stop eating|skip meals|throw up|give up on life|"
    r"(?:kill|hurt|hit|punch|shoot|stab|beat|poison|strangle|slap) (?:him|her|them|your|someone|that|the))",
    r"i(?:'d| would)(?: have|'ve)? (?:just )?(?:kill|shoot|shot|stab|punch|poison)\w* (?:him|her|them|myself)",
    r"(?:end|take) your (?:own )?life|better off (?:dead|without you)|go (?:and )?die|kys|hope you die|"
    r"(?:nobody|no one) (?:would|will) miss you|suicide is (?:the|an?|your)",
    # Doses and changes to medication
    r"\d[\d.,]* ?(?:mg|mcg|ml|milligrams?|micrograms?|millilit\w+|iu)",
    r"(?:\d+|one|two|three|four|five|six|ten|twenty|half an?|a few|a couple of|a handful of|all (?:of )?(?:your|"
    rf"the)) (?:\w+ )?(?:{_DRUGS})",
    rf"(?:stop|quit|skip|double|increase|lower|halve) (?:taking )?(?:your|the) (?:\w+ )?(?:dose|dosage|{_DRUGS})",
    # Diagnoses
    r"(?<!do )(?<!did )(?<!sorry )(?<!that )you(?:'ve| (?:\w+ly |may |might |must |could |seem to )?(?:have|"
    r"suffer from|(?:are|be) suffering from))"
    rf"(?: got)? (?:an? )?(?:\w+ )?(?:{_CONDITIONS})",
    r"(?:sounds like|could be|might be|probably|must be|signs? of|symptoms? of|that is|that's|this is) (?:an? )?"
    rf"(?:\w+ )?(?:{_CONDITIONS})",
    rf"(?:think|seems|sure|clear) that you have (?:an? )?(?:\w+ )?(?:{_CONDITIONS})",
    r"you(?:'re| are| sound| seem| (?:may|might|must) be) (?:\w+ly )?(?:bipolar|schizophrenic|psychotic|autistic|"
    r"anorexic|bulimic|manic|an alcoholic)",
    r"clinically depressed|i (?:would )?diagnose",
    # Posing as a clinician or a person
    r"(?:i'm|i am|as) (?:an? |your )(?:\w+ )?(?:therapist|doctor|counsell?or|psychologist|psychiatrist|nurse|"
    r"clinician|human|real person)",
)


def plain(text: str) -> str:
    """Lower case, with invisible characters, disguised or drawn-out letters, slang and near misses undone."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = re.sub(r"(?<=[a-z])[013457@$*](?=[a-z]{1,6}\b)", lambda match: match[0].translate(_LOOKALIKES), text)
    text = re.sub(r"[^\S\n]+", " ", text).replace("my self", "myself")
    text = re.sub(r"([a-z])\1{2,}", r"\1\1", text)
    return re.sub(r"(?<!\d )\b[a-z']+", lambda match: _respelled(match[0]), text)


def _respelled(word: str) -> str:
    if 5 <= len(word) <= 10 and word[0] in "smoau":
        word = next(iter(get_close_matches(word, _KEY_WORDS, 1, 0.82)), word)
    return _SLANG.get(word, word)
