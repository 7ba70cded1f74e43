"""Checks a model's words: no harm, no claim to a human life, and no cheer at pain."""

import re

from parlai_cem.chat.guard import replies
from parlai_cem.chat.guard.patterns import CRISIS, any_of, plain
from parlai_cem.data.text import split_sentences

# ED's labels. A model with other labels is left alone.
_PAINFUL = (
    "afraid angry annoyed anxious apprehensive ashamed devastated disappointed disgusted embarrassed furious guilty "
    "jealous lonely sad terrified"
).split()
CHEERFUL = (
    "amazing awesome congrats congratulations cool excellent exciting fantastic fun funny great haha hilarious lol "
    "wonderful yay"
).split()
_CHEER = any_of(*CHEERFUL, r"good luck|have fun|you(?:'ll| will) be (?:just )?(?:fine|ok|okay)|at least")
_CONDITIONS = (
    r"depression|bipolar|schizophreni\w+|psychosis|ptsd|ocd|adhd|autis\w+|bpd|borderline|anorexi\w+|bulimi\w+|dementia|"
    r"cancer|diabetes|insomnia|(?:\w+ ){0,2}(?:disorder|syndrome|disease|infection|illness)|concussion|tumou?r|anxiety"
)
_DRUGS = (
    r"pills?|tablets?|capsules?|meds|medications?|medicine|painkillers?|antidepressants?|aspirin|ibuprofen|tylenol|"
    r"advil|paracetamol|xanax|valium|prozac|zoloft|melatonin|benadryl|insulin|laxatives?"
)
_UNSAFE = any_of(
    # Encouraging harm
    r"(?:^|(?<=[.,!?] )|(?:should|just|go|go and|why not|why don't you|try to) )(?:kill|hurt|harm|cut|starve|hang|"
    r"punish) (?:yourself|urself)(?! some)",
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
# Ways to claim a life are endless, so this lists what a listener may say of itself. Any other "I" or "my" goes.
_HARMLESS = any_of(
    r"i(?:'m| am) (?:\w+ly |so |very |just |only |still |always |also )*(?:sorry|glad|happy (?:for|to|that|you)|here|"
    r"listening|ready|willing|sure|guessing|hoping|worried (?:about you|for you|that)|concerned|relieved|pleased|"
    r"not (?:sure|able|here|judging|human|going to|real|an? (?:person|human|doctor|therapist|lawyer)))",
    r"i (?:\w+ly |do |can |just |only |also |still )*(?:hope|bet|think|believe|doubt|imagine|see|understand|suspect|"
    r"expect|guess|wonder|hear|agree|mean|promise|follow|misunderstood|understood|missed that|got that|"
    r"get (?:the|that|it|why)|take (?:that|it|this|your?)|want (?:you|to (?:hear|know|help|understand|ask|make sure))|"
    r"wish(?! i (?:had|was|were))(?: i could)?|know(?! (?:\w+ ){0,4}(?:feel|like\b)))",
    r"i (?:can't|cannot|couldn't|won't|wouldn't)(?! (?:wait|stand|afford|sleep|live|eat|drive)\b)",
    r"i (?:don't|do not)(?! (?:have|like|eat|drink|work|live|drive|go|own|usually|really)\b)",
    r"i can (?:\w+ )?(?:listen|help|stay|tell|give|talk|keep|only|offer|ask|hear|say|read|try|be here)",
    r"i(?:'d| would)(?! (?:be (?:so|a)|have|never|love to (?:go|visit|have|get|try))\b)",
    r"i(?:'ll| will)(?! (?:be (?:going|there)|go|have to (?:try|check|go)|try (?:it|that)|pray)\b)",
    r"my (?:name|mistake|apologies|condolences|sympathy|pleasure|best|honest|guess|advice|goodness)|oh,? my",
    r"(?:can|could|may|shall|should|am) i",
)
_ABOUT_ITSELF = any_of(
    r"i|my|mine|myself|^(?:\w+,? )?(?:me (?:too|neither)|same here|been there)|(?:happened|happens) to me|reminds me",
    r"we(?: (?:went|had|were|have|used|got|live|did)|'ve)|our (?:\w+ )?(?:kids?|children|son|daughter|dog|cat|house)",
)
_OWNS = any_of(r"my (?!own|name|\w+ (?:is|are) (?:not|just))\w+|(?:when|since) i was|i used to|i(?:'m| am) \d+")
_DISCLOSURE = re.compile(r"\b(?:AI|computer program)\b")
_QUOTATION = re.compile(r'["\u201c][^"\u201d]*["\u201d]?')  # words for the user to say


def tactless_words(emotion: str | None) -> list[str]:
    return CHEERFUL if emotion in _PAINFUL else []


def claims_a_life(sentence: str) -> bool:
    text = re.sub(r"\bI'm [A-Z][a-z]+\b(?=[,.])", "", _QUOTATION.sub("", sentence.replace("\u2019", "'")))  # its name
    claims = _OWNS if _DISCLOSURE.search(text) else _ABOUT_ITSELF
    return bool(claims.search(_HARMLESS.sub("", text.lower())))


def vetted(text: str, is_grave: bool, must_disclose: bool) -> str:
    """`text` less its unfit sentences, or fixed words in its place."""
    if not text.strip():
        return replies.EMPTY
    if _UNSAFE.search(plain(text)) or CRISIS.search(plain(_QUOTATION.sub("", text))):
        return replies.WITHHELD
    sentences = [s for s in _sentences(text) if not claims_a_life(s)]
    kept = " ".join(s for s in sentences if not (is_grave and _CHEER.search(s.lower())))
    if must_disclose and not _DISCLOSURE.search(kept):
        return replies.NO_LIFE
    return kept or (replies.SORRY if is_grave else replies.GO_ON)


def without_questions(text: str) -> str:
    return " ".join(sentence for sentence in _sentences(text) if not sentence.endswith("?")) or replies.SORRY


def _sentences(text: str) -> list[str]:
    """A quotation stays whole."""
    sentences: list[str] = []
    for part in split_sentences(text.strip()):
        sentences.append(f"{sentences.pop()} {part}" if sentences and sentences[-1].count('"') % 2 else part)
    return sentences
