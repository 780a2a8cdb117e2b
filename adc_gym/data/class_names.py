"""Class names as words that a pretrained model can read."""

import re
from collections.abc import Sequence

# Between `flight` and `Status`, and between `PTO` and `Balance`, but not inside `TVs`.
_CAMEL_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def readable_names(class_names: Sequence[object]) -> list[str] | None:
    """The names with underscores and camelCase turned into spaces.

    None if only numbers or signs tell the classes apart, as in `0` and `1`, or `class_0` and `class_1`.
    """
    names = [_to_words(str(name)) for name in class_names]
    spellings = {"".join(filter(str.isalpha, name)) for name in names} - {""}
    return names if len(spellings) > 1 else None


def _to_words(name: str) -> str:
    spaced = _CAMEL_BREAK.sub(" ", name).replace("_", " ")
    return " ".join(spaced.split())
