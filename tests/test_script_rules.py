"""The rules that all scripts keep. Their short runs are in test_scripts.py."""

import ast
import re
from pathlib import Path

import test_scripts

ROOT = Path(__file__).parents[1]
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("scripts/**/*.py")}
SCRIPTS = {name for name, path in MODULES.items() if "__main__" in path.read_text("utf-8")}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_script_has_a_short_run():
    """The run of scripts/speed/env.py is `test_speed_env(run)`."""
    assert SCRIPTS
    for script in SCRIPTS:
        name = "test_" + script.removeprefix("scripts.").replace(".", "_")
        assert name in vars(test_scripts), f"{script} needs a test called {name}"


def test_no_script_is_imported_by_another():
    for name, path in MODULES.items():
        assert not SCRIPTS & set(imported_names(path)), name


def test_the_docs_name_only_scripts_that_exist():
    pages = "".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    assert set(re.findall(r"scripts\.\w+\.\w+", pages)) <= SCRIPTS
    assert all((ROOT / path).exists() for path in re.findall(r"scripts/[\w/]+\.py", pages))
