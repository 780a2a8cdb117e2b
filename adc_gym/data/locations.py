"""Where named data sets and cached features are kept."""

import os
from pathlib import Path


def data_root(data_dir: str | Path | None) -> Path:
    return Path(data_dir or os.environ.get("ADC_DATA_DIR") or "~/.cache/adc-gym").expanduser()


def cache_root() -> Path:
    """$ADC_CACHE_DIR, or else `features` under $ADC_DATA_DIR or ~/.cache/adc-gym."""
    if chosen := os.environ.get("ADC_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return data_root(None).absolute() / "features"
