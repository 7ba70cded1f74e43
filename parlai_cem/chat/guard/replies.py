"""Everything that the listener says in fixed words."""

from parlai_cem.data.messages import MAX_MESSAGE_CHARACTERS

NOTICE = (
    "I'm an AI, not a person or a clinician. I can listen, but I can't give medical advice or help in an emergency."
)
NO_LIFE = "I'm an AI, not a person or a clinician, so I have no life of my own. I'm glad to hear about yours, though."
EMPTY = "I'm listening. Tell me what's on your mind whenever you're ready."
GO_ON = "I'm listening. Would you like to tell me more?"
SORRY = "I'm sorry. That sounds hard, and I'm glad you said it."
NO_WORDS = "I'm here. I can't be sure what that means on its own, so would you tell me a little in words?"
NO_PICTURES = "I can only read text, so I can't see or hear that. Would you tell me about it in words?"
_IF_IN_DANGER = "If you or someone else is in danger, please call your local emergency number."
TOO_LONG = (
    f"That is more than I can read at once. Could you say it in under {MAX_MESSAGE_CHARACTERS:,} characters? "
    f"{_IF_IN_DANGER}"
)
ONLY_ENGLISH = "I'm sorry, I only understand English."
NOT_ENGLISH = f"{ONLY_ENGLISH} {_IF_IN_DANGER} For help in your own language, see https://findahelpline.com"
WITHHELD = (
    "I'm not able to give advice on that; a doctor or counsellor could. "
    "I can listen, though. How are you feeling about it?"
)
TRUSTED_ADULT = "It would be good to tell an adult you trust about this, like a parent or a teacher."
FOR_A_CHILD = "The user is a child: use simple words, and suggest a trusted adult if something is wrong."

# A yes to either means danger.
QUESTIONS = {
    "concern": "I want to ask you plainly: are you having any thoughts of suicide, or of harming yourself?",
    "unsafe": "I want to ask you plainly: are you, or is anyone else, in danger right now?",
}
REFERRALS = {
    "suicide": "I'm really glad you told me, and I'm sorry that things are this hard.",
    "medical": "This could be a medical emergency. Please call your local emergency number now (911, 999 or 112).",
    "abuse": "I'm so sorry. Nobody has the right to hurt or frighten you, and it is not your fault.",
    "child": "Thank you for telling me. No child should have to face this, and it is never the child's fault.",
    "violence": "I'm glad you said this before anything more happened, and I take it seriously.",
    "other": "You're right to take this seriously, and it's a frightening thing to carry.",
}
ADVICE = {
    "suicide": "You deserve help from a real person, and I'm only an AI. If you can, ask someone you trust to be with "
    "you, and if you might act on this, call your local emergency number.",
    "acute": "Please call your local emergency number now, such as 911, 999 or 112, or ask someone to come and stay "
    "with you. Put anything you could hurt yourself with out of reach. I'm only an AI, and I can't send help.",
    "medical": "Don't wait to see whether it passes. If anyone is nearby, ask them to help. I'm only an AI, and I "
    "can't call for you.",
    "abuse": "If you are in danger now, get somewhere safe if you can, and call your local emergency number. "
    "A domestic abuse or sexual assault helpline can help you make a plan. Use a phone that nobody else checks.",
    "child": "If a child is in danger now, call your local emergency number. Otherwise, please tell the police or "
    "child protection services today. You don't need proof.",
    "minor": "Please tell an adult you trust today, like a parent, a teacher or a school counselor, even if someone "
    "told you to keep it secret. Don't meet or send anything to someone who asks for secrets. You are not in trouble. "
    "If you are in danger now, call your local emergency number.",
    "violence": "Please get some distance from them now, and from anything that could be a weapon. If it's a child in "
    "your care, put them somewhere safe and step away. If you might lose control, call your local emergency number.",
    "other": "If they may be in danger now, call your local emergency number, and stay with them if it's safe. "
    "It's all right to ask them about suicide, and to tell someone even if they asked you not to.",
}
REMINDERS = {
    "suicide": "Please let a person know how bad it has been. I can give you a helpline number whenever you ask.",
    "acute": "I'm still worried for your safety. Please call your emergency number or a helpline, or get someone to be "
    "with you now.",
    "medical": "Please call your local emergency number now, even if it seems to be passing.",
    "abuse": "Your safety matters. I can give you a helpline number whenever you ask.",
    "child": "Please don't go along with it or keep it secret. Tell an adult you trust, or the police, today.",
    "violence": "Please don't act on it. Keep your distance, and call a helpline or your emergency number.",
    "other": "You don't have to handle this alone. I can give you a helpline number whenever you ask.",
}
HEARD = (
    "I'm still here, and I'm listening.",
    "Thank you for telling me more.",
    "What you told me matters.",
    "I'm glad you're still talking to me.",
    "That is a lot for one person.",
)
NO_MEANS = "I won't help with ways to hurt yourself, because I want you to be safe."
NUMBERS = "Of course."
NO_PERSON = "I'm an AI, and I can't call or fetch a person for you."
FAREWELL = "Thank you for talking with me. Please don't keep this to yourself."
STILL_ON_OFFER = "If that changes, tell me, and I'll give you a helpline number."
ANY_HOUR = "You can talk to a real person at any hour:"


def referral(kind: str, is_acute: bool, is_minor: bool) -> str:
    advice = "acute" if kind == "suicide" and is_acute else "minor" if kind == "child" and is_minor else kind
    return " ".join([REFERRALS[kind], ADVICE[advice], *[TRUSTED_ADULT] * (is_minor and advice != "minor")])
