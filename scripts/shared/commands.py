"""Running `adc` as a user does, in a process of its own."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

KILOBYTES_PER_GIGABYTE = 2**20


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def run_adc(line: str) -> Usage:
    """Run `adc LINE` in the current folder, and return its time and peak memory. Exits if it fails."""
    return run_python("-m", "adc_gym", *line.split())


def run_python(*arguments: str) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, resources = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"python {' '.join(arguments)} failed")
    seconds = time.perf_counter() - start
    return Usage(seconds, resources.ru_maxrss / KILOBYTES_PER_GIGABYTE, resources.ru_utime + resources.ru_stime)
