"""What the values in a column of labels mean: which stand for no label, and whether numbers are classes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from adc_gym.data.cells import plain_numbers, to_text
from adc_gym.data.spelling import spelling
from adc_gym.errors import InputError

_NUMBERS_FOR_NO_LABEL = (-1, -9, -99, -100, -999, -9999)
_WORDS_FOR_NO_LABEL = ("nan", "n/a", "#n/a", "<na>", "null", "unlabeled", "unlabelled")
IF_IT_IS_A_LABEL = "; if it is one, pass --missing-label ''"  # Ends each note on a guessed mark.
FEW_VALUES = 20
_MOST_EVEN_CLASSES = 64  # An even run of more numbers may as well be a percentage.
_EVEN = 0.25  # The least count of a value, as a share of the mean count.
_LEAST_MEAN_COUNT = 5
_JAGGED = 0.6  # The typical log ratio of the counts of neighbouring values.
_MANY_SINGLES = 0.2


def marked_unlabelled(
    column: pd.Series, place: str, *, held_out: np.ndarray, mark: object = None, is_sure: bool = False
) -> np.ndarray:
    """Whether each cell holds a word such as `nan`, or a number such as -1 or -999 where no other is negative.

    Beside 0 and 1 alone, -1 is a class, as in sentiment, unless only held-out rows have it.

    Args:
        held_out: Whether each row is for testing. Data sets hide the labels of such rows.
        mark: The user's own mark, in place of all these.
        is_sure: Whether the user said that the labels are classes.
    """
    codes, distinct = pd.factorize(column)
    text = to_text(pd.Series(distinct)).fillna("")
    if mark is not None:
        return np.isin(codes, np.flatnonzero([spelling(value) == spelling(str(mark)) for value in text]))
    is_word = text.str.lower().isin(_WORDS_FOR_NO_LABEL).to_numpy(bool)
    is_negative = text.str.match(r"-[\d.]").to_numpy(bool)
    by_word = np.isin(codes, np.flatnonzero(is_word))
    by_number = np.isin(codes, np.flatnonzero(is_negative))
    negatives = plain_numbers(text[is_negative])
    if negatives is None or len(set(negatives)) != 1 or negatives[0] not in _NUMBERS_FOR_NO_LABEL:
        return by_word
    others = text[~is_word & ~is_negative & (text != "")]
    if negatives[0] != -1 or held_out[by_number].all():
        return by_word | by_number
    if len(others) > 1 and not others.str.fullmatch(r"\+?[01]([.,]0+)?").all():
        return by_word | by_number
    if len(others) > 1 and by_number.mean() > 0.5 and not is_sure:
        raise InputError(
            f"{place}: most labels are -1; pass --kind classification if that is a class, "
            "or empty those cells if it means no label"
        )
    return by_word


@contextmanager
def naming_guesses(notes: Sequence[str]) -> Iterator[None]:
    """Add any note on a guessed mark to an error about the labels, since the guess may have taken a class away."""
    try:
        yield
    except InputError as error:
        guesses = [note for note in notes if note.endswith(IF_IT_IS_A_LABEL)]
        if not guesses:
            raise
        raise InputError(f"{error}. {guesses[0]}") from error


def looks_like_classes(values: np.ndarray, *, perceptual: bool) -> bool:
    """Up to 20 different whole numbers are classes.

    So is a full run from 0 or 1, if the inputs are images or text, or if it is short and evenly filled.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if values.ndim > 1 or (distinct != distinct.round()).any():
        return False
    if len(distinct) <= FEW_VALUES:
        return True
    return _is_run(distinct) and (perceptual or (_is_even(counts) and len(distinct) <= _MOST_EVEN_CLASSES))


def ask_if_unsure(values: np.ndarray, place: str, *, perceptual: bool) -> None:
    """Raise for whole numbers that may be class codes as well as amounts."""
    distinct, counts = np.unique(values, return_counts=True)
    if (distinct != distinct.round()).any():
        return
    if looks_like_classes(values, perceptual=perceptual):
        scattered = len(distinct) > 2 and np.ptp(distinct) >= 2 * len(distinct)
        unsure = scattered and (counts == 1).sum() > _MANY_SINGLES * len(values)
    else:  # Amounts thin out smoothly towards their ends.
        jagged = counts.mean() >= 2 * _LEAST_MEAN_COUNT and np.median(np.abs(np.diff(np.log(counts)))) > _JAGGED
        unsure = _is_run(distinct) and (_is_even(counts) or jagged)
    if unsure:
        raise InputError(
            f"{place}: the {len(distinct)} whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f} may be classes "
            "or amounts; pass --kind classification or --kind regression"
        )


def _is_run(distinct: np.ndarray) -> bool:
    return distinct[0] in (0, 1) and bool((np.diff(distinct) == 1).all())


def _is_even(counts: np.ndarray) -> bool:
    return bool(counts.mean() >= _LEAST_MEAN_COUNT and counts.min() >= _EVEN * counts.mean())
