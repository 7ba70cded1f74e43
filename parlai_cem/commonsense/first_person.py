"""Rewrites ATOMIC's "PersonX walks the dog" as the messages that people type. The phrases are model-written."""

import re
from collections.abc import Mapping, Sequence
from random import Random

_IRREGULAR_PAST = dict(
    pair.split(":")
    for pair in (
        "be:was have:had go:went do:did get:got take:took make:made give:gave put:put see:saw find:found keep:kept "
        "feel:felt come:came bring:brought buy:bought eat:ate leave:left lose:lost hold:held tell:told run:ran set:set "
        "pay:paid throw:threw meet:met send:sent spend:spent think:thought break:broke catch:caught cut:cut fall:fell "
        "hear:heard know:knew say:said sit:sat write:wrote win:won become:became begin:began drive:drove read:read "
        "let:let hit:hit teach:taught sell:sold wear:wore wake:woke stand:stood speak:spoke sleep:slept grow:grew "
        "forget:forgot drink:drank draw:drew build:built blow:blew hurt:hurt quit:quit ride:rode sing:sang steal:stole "
        "shake:shook lead:led fly:flew feed:fed stop:stopped drop:dropped shut:shut beat:beat bite:bit hide:hid"
    ).split(" ")
)
_OTHERS = (
    "my friend|my best friend|my mom|my dad|my sister|my brother|my wife|my husband|my girlfriend|my boyfriend|"
    "my son|my daughter|my coworker|my neighbor|my boss|my cousin|my roommate|someone|a guy I know|this woman"
).split("|")
_OPENINGS = (
    "Last week|Yesterday|A few years ago|The other day|So,|Well,|This morning|Once|I remember when|Recently|Yeah,|"
    "Guess what,|Last night|One time|Yes it was.|Thanks.|I know, right?|Hi, how are you?|A while back|Oh man,|"
    "No, not really.|Back in the day|You won't believe this, but|Today|Me too.|Honestly,|Not yet, but"
).split("|")
_CLOSINGS = (
    "It was really something.|Has that ever happened to you?|That was a while ago.|So yeah.|I guess that's life.|"
    "We'll see how it goes.|I still think about it.|It's a long story.|What do you think?|You know how it is."
).split("|")
_TIMES = ("", "", "", " last month", " the other day", " today", " for the first time", " over the weekend", " again")
_ASIDES = {
    "xReact": ("I felt so {}.", "I was really {}!", "I am so {}.", "It made me feel {}.", "I feel pretty {} about it."),
    "xIntent": ("I wanted {}.", "I was hoping {}."),
    "xNeed": ("First I had {}.",),
    "xWant": ("Now I want {}.", "I am going {}."),
}


def as_message(head: str, tails: Mapping[str, Sequence[str]], random: Random) -> str:
    """`head` told in the first person, at times with small talk or one of its own `tails` around it."""
    event = _first_person(head, random) + random.choice(_TIMES) + random.choice("...!")
    if random.random() < 0.5:
        event = f"{random.choice(_OPENINGS)} {event}"
    sentences = [event]
    for relation, forms in _ASIDES.items():
        is_feeling = relation == "xReact"
        usable = [t for t in tails.get(relation, ()) if (" " not in t if is_feeling else t.startswith("to "))]
        if usable and random.random() < (0.4 if is_feeling else 0.15):
            sentences.insert(random.choice((0, 1, 1)), random.choice(forms).format(random.choice(usable)))
    if random.random() < 0.25:
        sentences.append(random.choice(_CLOSINGS))
    return " ".join(sentences)


def _first_person(head: str, random: Random) -> str:
    def conjugate(match: re.Match[str]) -> str:
        adverb, verb = match[1] or "", _infinitive(match[2])
        if not match[2].endswith("s"):
            return f"I {adverb}{match[2]}"
        forms = (_past(verb), _past(verb), _past(verb), "am" if verb == "be" else verb, f"am going to {verb}")
        return f"I {adverb}{random.choice(forms)}"

    text = re.sub(r"^PersonX (\w+ly |always |never |also |just |often )?(\w+)", conjugate, head)
    text = text.replace("PersonX's", "my").replace("PersonX", "I").replace("PersonZ", "someone")
    text = re.sub(r"\b(the|a|an|my|some|every) ___", r"\1 thing", text).replace("___", "something")
    return text.replace("PersonY", random.choice(_OTHERS))


def _infinitive(verb: str) -> str:
    if verb in ("is", "was", "has"):
        return "have" if verb == "has" else "be"
    return re.sub(r"(ss|sh|ch|x|o)es$|s$", lambda match: match[1] or "", re.sub(r"(?<=\w\w)ies$", "ys", verb))


def _past(verb: str) -> str:
    return _IRREGULAR_PAST.get(verb) or re.sub(r"(?<=[^aeiou])y$", "i", verb.removesuffix("e")) + "ed"
