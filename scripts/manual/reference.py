"""Writes the reference page from the docstrings of the public Python names."""

import argparse
import inspect
import re
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import adc_gym
from adc_gym.agents import View
from adc_gym.campaign.io.read_pool import ReadOptions
from adc_gym.campaign.receipts import Batch, Receipt
from adc_gym.envs.env import AdaptiveCollectEnv
from adc_gym.experiments.comparison import Comparison
from adc_gym.experiments.result import Result
from adc_gym.learners.saved import TrainedModel
from adc_gym.picking.candidates import Candidates
from adc_gym.tasks.options import TaskOptions

INTRODUCTION = """\
# Python reference

This page lists the public Python names. A name that starts with `adc_gym.` is one that you import. The others are
objects that you are handed, or lists of options. On the command line, `adc COMMAND --help` does the same job.

`python -m scripts.manual.reference` writes this page from the docstrings, so make any change there."""
LINE_WIDTH = 100
INDENT = "    "


class Entry(NamedTuple):
    """A function or class, with those of its methods and properties that are for users."""

    thing: Any
    members: str = ""
    shows_call: bool = True


SECTIONS = {
    "Tasks": [
        Entry(adc_gym.task_from_table),
        Entry(adc_gym.task_from_arrays),
        Entry(adc_gym.task_from_dataset),
        Entry(adc_gym.task_from_boxes),
        Entry(TaskOptions, shows_call=False),
        Entry(adc_gym.load_task),
        Entry(adc_gym.linear_task),
        Entry(adc_gym.GeneratedTask),
    ],
    "Experiments": [
        Entry(adc_gym.run),
        Entry(adc_gym.compare),
        Entry(adc_gym.pool),
        Entry(Result, "model", shows_call=False),
        Entry(Comparison, "table labels_needed", shows_call=False),
        Entry(adc_gym.export_collected),
    ],
    "Campaigns": [
        Entry(
            adc_gym.Campaign,
            "init next add status report model export labels items history agreement rewrite release skip extend set "
            "train",
        ),
        Entry(ReadOptions, shows_call=False),
        Entry(Batch, shows_call=False),
        Entry(Receipt, shows_call=False),
    ],
    "Trained models": [
        Entry(adc_gym.load_model),
        Entry(TrainedModel, "predict predict_proba detect export_onnx module", shows_call=False),
    ],
    "The environment": [
        Entry(AdaptiveCollectEnv, "action_masks test_scores model", shows_call=False),
        Entry(adc_gym.BatchedVecEnv),
        Entry(adc_gym.Sb3Agent),
    ],
    "Methods of your own": [
        Entry(adc_gym.Agent, "reset act", shows_call=False),
        Entry(adc_gym.Context, shows_call=False),
        Entry(View, "collected bought_inputs upcoming embedder", shows_call=False),
        Entry(adc_gym.pick),
        Entry(
            Candidates, "probabilities confidences uncertainties samples features labelled_features", shows_call=False
        ),
        Entry(adc_gym.Rambo),
        Entry(adc_gym.Learner, "learn predict features prepare state_dict load_state_dict", shows_call=False),
        Entry(adc_gym.UpdateRule),
    ],
    "Errors": [Entry(adc_gym.InputError, shows_call=False)],
}


def public_name(thing: Any) -> str:
    name = thing.__name__
    return f"adc_gym.{name}" if hasattr(adc_gym, name) else name


def call(name: str, function: Any) -> str:
    """The call as a user writes it, with the defaults and without types."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    arguments = str(inspect.Signature(parameters)).replace("<factory>", "...")
    if len(name + arguments) > LINE_WIDTH:
        one_per_line = re.sub(r", (?![^()]*\))", f",\n{INDENT}", arguments[1:-1])
        arguments = f"(\n{INDENT}{one_per_line},\n)"
    return f"```python\n{name}{arguments}\n```"


def section(paragraph: str) -> str:
    """A paragraph of a docstring in Markdown. An indented block under a heading, such as `Args:`, becomes a list."""
    heading, _, block = paragraph.partition(f":\n{INDENT}")
    if not block:
        return paragraph
    block = re.sub(rf"\n{INDENT * 2}", " ", block).replace(f"\n{INDENT}", "\n")
    if heading in ("Args", "Attributes"):
        block = re.sub(r"^([\w*]+):", r"- `\1`:", block, flags=re.MULTILINE)
    else:
        block = re.sub(r"^(`\w+` \()", r"- \1", block, flags=re.MULTILINE)
    return f"**{'Arguments' if heading == 'Args' else heading}**\n\n{block}"


def description(thing: Any) -> str:
    docstring = inspect.getdoc(thing)
    if not docstring or (is_dataclass(thing) and docstring.startswith(f"{thing.__name__}(")):
        raise SystemExit(f"{thing} is public and has no docstring")
    text = "\n\n".join(map(section, docstring.split("\n\n")))
    return re.sub(r"docs/([\w/-]+\.md)", r"[\1](\1)", text)


def member_text(owner: type, name: str) -> str:
    member = getattr(owner, name)
    full_name = f"{owner.__name__}.{name}"
    calls = [] if isinstance(member, property | cached_property) else [call(full_name, member)]
    return "\n\n".join([f"#### `{full_name}`", *calls, description(member)])


def entry_text(entry: Entry) -> str:
    name = public_name(entry.thing)
    calls = [call(name, entry.thing)] if entry.shows_call else []
    members = [member_text(entry.thing, member) for member in entry.members.split()]
    return "\n\n".join([f"### `{name}`", *calls, description(entry.thing), *members])


def contents_line(title: str, entries: list[Entry]) -> str:
    names = [public_name(entry.thing) for entry in entries]
    links = [f"[`{name.removeprefix('adc_gym.')}`](#{name.replace('.', '').lower()})" for name in names]
    return f"- **{title}:** {', '.join(links)}"


def page() -> str:
    contents = "\n".join(contents_line(title, entries) for title, entries in SECTIONS.items())
    parts = [INTRODUCTION, contents]
    for title, entries in SECTIONS.items():
        parts += [f"## {title}", *map(entry_text, entries)]
    return "\n\n".join(parts) + "\n"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/reference.md"), help="default: %(default)s")
    parser.parse_args(argv).out.write_text(page(), "utf-8")


if __name__ == "__main__":
    main()
