"""Whether a column of texts is English, judged without a model or a download."""

import re
import unicodedata
from collections.abc import Sequence

_FOREIGN_SHARE = 0.04  # Of the texts. A multilingual model costs English little; an English one costs the rest much.
_CHARACTERS_READ = 500
_FEWEST_SIGNS = 2  # One could be a name or a loan word.
_LONG_SENTENCE = 12  # Words. English hardly runs this long without one of its common words.
_WORD = re.compile(r"[^\W\d_]+")
_VOWEL_ENDING = re.compile(r".{2,}[aiou]")  # The rule in Romance and Bantu languages, and rare in English.

# Neither list has a word that is common on the other side, such as `a`, `in`, `no`, `was` or `die`.
_ENGLISH = """
    about after all and any are as at back be been but by can could did does for from get good great had has have
    he her here him his how i if into is it its just like make more much my need new not now of off on one only or
    our out over please says she should some than that the their them then there these they this to too up very
    want we well were what when where which who why will with would you your
"""
_FOREIGN = """
    auf aus bei das dem den der ein eine einen es ich ist kann mein meine mit nicht noch sehr sich sie sind und von
    wie wir zu au avec ce cette dans de des du elle en est et il je la le les mais mon ne nous pas pour que qui sont
    sur tres un une vous al che con del di el em las los mas mi muy nao non por se si su um een het ik met niet op
    te voor zijn av er ett ikke inte jag jeg med och og som til ei ja jak jest na nie od za bir bu ve cok icin
    dan dari ini itu ke tidak untuk yang ang mga ng sa da ka ko ku ni ta wa ya dey wey wetin hai ki
"""
_ENGLISH_WORDS = frozenset(_ENGLISH.split())
_FOREIGN_WORDS = frozenset(_FOREIGN.split())


def is_english(texts: Sequence[str]) -> bool:
    """False once a few in a hundred of the texts that have words look foreign."""
    verdicts = []
    for text in texts:
        words = _WORD.findall(unicodedata.normalize("NFC", text[:_CHARACTERS_READ]).lower())
        if words:
            verdicts.append(_looks_foreign(words))
    return sum(verdicts) <= _FOREIGN_SHARE * len(verdicts)


def _looks_foreign(words: list[str]) -> bool:
    letters = "".join(words)
    if 2 * sum(not letter.isascii() for letter in letters) > len(letters):
        return True
    num_english = sum(word in _ENGLISH_WORDS for word in words)
    if num_english == 0 and len(words) >= _LONG_SENTENCE:
        return True
    num_signs = sum(_is_foreign_sign(word) for word in words)
    return num_signs >= _FEWEST_SIGNS + 2 * num_english


def _is_foreign_sign(word: str) -> bool:
    if word in _ENGLISH_WORDS:
        return False
    return word in _FOREIGN_WORDS or not word.isascii() or _VOWEL_ENDING.fullmatch(word) is not None
