"""The `adc` program."""

import gc
import signal

_ALLOCATIONS_PER_COLLECTION = 200_000


def program() -> int:
    """Importing torch makes a million lasting objects. Searching them for garbage would take a third of a short run."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As Ctrl-C does, `kill` then ends a sweep's workers too.
    from adc_gym.cli.main import main

    try:
        return main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    raise SystemExit(program())
