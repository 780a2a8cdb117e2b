"""Quotation marks that would make one cell of several rows of a CSV file."""

import re


def runaway_quote(body: bytes, separator: str, num_columns: int) -> int | None:
    """Where a quoted cell starts that runs over the end of its line by mistake, if one does.

    It is a mistake if the cell is not closed properly, or if every line is a whole row without the quoting.
    """
    if b'"' not in body:
        return None
    edge = re.escape(separator) + r"\n"
    plain = rf'[^"]++|(?<=[^{edge}])"'  # A mark inside a cell, as in 5" wide, opens nothing.
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    first_long_cell = _end_of_run(body, f"{plain}|{on_one_line}")
    if first_long_cell == len(body):
        return None
    closed_properly = rf'"(?:[^"]++|"")*+" *+(?![^{edge}])'
    first_broken_cell = _end_of_run(body, f"{plain}|{on_one_line}|{closed_properly}")
    if first_broken_cell < len(body):
        return first_broken_cell
    lines = filter(None, body.split(b"\n"))
    if num_columns > 1 and all(line.count(separator.encode()) == num_columns - 1 for line in lines):
        return first_long_cell
    return None


def _end_of_run(body: bytes, alternatives: str) -> int:
    run = re.match(f"(?:{alternatives})*+".encode(), body)
    assert run is not None, "an empty run always matches"
    return run.end()
