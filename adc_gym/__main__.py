"""The `adc` program."""

import gc

_ALLOCATIONS_PER_COLLECTION = 200_000


def program() -> int:
    """Importing torch makes a million lasting objects. Searching them for garbage would take a third of a short run."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    from adc_gym.cli.main import main

    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    raise SystemExit(program())
