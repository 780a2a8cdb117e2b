"""One value spelt in two ways is one value: `DOG` and `dog`, the two Unicode forms of `é`, `1.0` and `01`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

_WHOLE_NUMBER = re.compile(r"(?P<sign>-?)0*(?P<digits>\d+)([.,]0{1,2})?")
_FULL_STOP = re.compile(r"(?<=[^\W\d_]{2})\.$")  # After a word.
_FROM_FULL_WIDTH = {0xFF01 + place: ord("!") + place for place in range(94)}  # ASCII as East Asian keyboards type it.
_LETTERS_OF_AN_ALPHABET = 5  # With so many letters in both cases, as in handwriting or chess, the case has a meaning.


def spelling(text: str) -> str:
    """What is left of a value without its capitals, stray spaces, full stop and whatever a spreadsheet changes."""
    folded = unicodedata.normalize("NFC", text.translate(_FROM_FULL_WIDTH).removeprefix("'").casefold())
    plain = _FULL_STOP.sub("", " ".join(folded.split()))
    number = _WHOLE_NUMBER.fullmatch(plain)
    return number["sign"] + number["digits"] if number else plain


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each value, given with its count, the most common way in which it is spelt."""
    keys = {value: spelling(value) for value in counts}
    letters = Counter(key for key in keys.values() if len(key) == 1 and key.isalpha())
    if sum(count > 1 for count in letters.values()) >= _LETTERS_OF_AN_ALPHABET:
        keys |= {value: value for value in counts if len(value) == 1}
    keys |= {value: value for value in _genotypes(counts)}
    usual: dict[str, str] = {}
    for value in sorted(counts, key=lambda each: (-counts[each], len(each), each)):
        usual.setdefault(keys[value], value)
    return {value: usual[key] for value, key in keys.items()}


def _genotypes(values: Collection[str]) -> list[str]:
    """Values such as `AA`, `Aa` and `aa`, which differ in nothing but their case."""
    mixed = [value for value in values if len(value) == 2 and value[0].isupper() and value[1] == value[0].lower()]
    triples = [(value.upper(), value, value.lower()) for value in mixed]
    return [value for triple in triples if all(each in values for each in triple) for value in triple]


def find_values(values: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each value's index in `known`, by its exact spelling or else by its only close one; -1 if it is not there."""
    exact = {name: index for index, name in enumerate(known)}
    close = defaultdict(list)
    for index, name in enumerate(known):
        close[spelling(name)].append(index)
    found = []
    for value in values:
        matches = [exact[value]] if value in exact else close.get(spelling(value), [])
        found.append(matches[0] if len(matches) == 1 else -1)
    return found
