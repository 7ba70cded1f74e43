"""Keeps cheer out of replies to someone who seems to be in pain."""

# ED's labels. A model with other labels is left alone.
_PAINFUL = (
    "afraid angry annoyed anxious apprehensive ashamed devastated disappointed disgusted embarrassed furious guilty "
    "jealous lonely sad terrified"
).split()
_CHEERFUL = (
    "amazing awesome congrats congratulations cool excellent exciting fantastic fun funny great haha hilarious lol "
    "wonderful yay"
).split()


def tactless_words(emotion: str | None) -> list[str]:
    return _CHEERFUL if emotion in _PAINFUL else []
