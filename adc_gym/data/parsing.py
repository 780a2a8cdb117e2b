"""Errors in structured files."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import ParseError

from yaml import YAMLError

from adc_gym.errors import InputError


@contextmanager
def parsing(place: object, form: str) -> Iterator[None]:
    """Turns whatever a malformed file raises into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, ParseError, YAMLError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{place} is not {form}: {cause}") from error
