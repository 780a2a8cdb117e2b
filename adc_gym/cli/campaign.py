"""`adc campaign`."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from adc_gym.cli import data, options

_READING = (
    "label_column",
    "source_column",
    "split_column",
    "missing_label",
    "source_pattern",
    "source_table",
    "encoding",
    "decimal",
)
_FORMATS = ["csv", "xlsx", "label-studio", "cvat"]
_OUT = "a .csv or .xlsx, a .json for Label Studio, or a .zip of images for CVAT"
_SCORES = "from your own trainer: item_id, and loss or a probability per class"
_SUGGEST = "show labellers the model's answer, except for the items that measure the model"

_Run = Callable[[Any, dict[str, Any]], Any]  # From a campaign and the options given to what is printed.


def add_commands(commands: Any) -> None:
    campaign = commands.add_parser("campaign", help="run a real labelling effort")
    steps = campaign.add_subparsers(required=True, metavar="step")

    def step(name: str, text: str, run: _Run | None = None, *, trains: bool = False) -> argparse.ArgumentParser:
        """Without `run`, the step is the method of that name, and its options are the method's keywords."""
        parser = steps.add_parser(name, help=text, description=text)
        parser.add_argument("folder", metavar="DIR", help="the campaign's folder")
        if trains:
            parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: auto, the faster for the task)")
        parser.set_defaults(command=partial(_run_step, name, run))
        return parser

    parser = step("init", "start a campaign on a pool with no labels or some", trains=True)
    _add_pool_options(parser)
    data.add_data_options(parser, ("kind", "columns", "image_size"))
    parser.add_argument("--test-data", help="labelled items to measure on; they are never trained on or charged")
    parser.add_argument("--seed", type=int, default=0)
    _add_settings(parser, needs_budget=True)

    parser = step("next", "choose the next batch and write it", trains=True)
    parser.add_argument("--count", type=int, default=0, help="how many new items")
    parser.add_argument("--recheck", type=int, default=0, metavar="N", help="the N labels most likely to be wrong")
    parser.add_argument("--scores", help=_SCORES)
    _add_batch_options(parser)

    parser = step("add", "record labels, then train", _add, trains=True)
    parser.add_argument("data", metavar="FILE", help="the table filled in, Label Studio's JSON export, or COCO")
    parser.add_argument("--accept-empty", action="store_true", help="images that COCO lists without boxes have none")
    parser.add_argument("--revert", action="store_true", help="let these labels overrule all other answers")
    parser.add_argument("--no-train", dest="train", action="store_false", help="only record them")
    data.add_data_options(parser, ("encoding", "decimal"))

    parser = step("score", "measure a model of your own", _score)
    parser.add_argument("scores", metavar="FILE", help=_SCORES)

    parser = step("status", "show the spending and each source's score", _status)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--html", metavar="FILE", help="also write a report")

    parser = step("rewrite", "write the items that are still out again")
    parser.add_argument("--batch", type=int, help="(default: all)")
    _add_batch_options(parser)

    parser = step("release", "give up on the items that are still out")
    parser.add_argument("--batch", type=int, help="(default: all)")

    parser = step("skip", "never ask for these items or train on them")
    parser.add_argument("ids", nargs="+", metavar="ID")

    parser = step("extend", "add items or sources", trains=True)
    _add_pool_options(parser)
    data.add_prices(parser)

    parser = step("set", "change the budget or other settings", trains=True)
    parser.add_argument("--images", metavar="FOLDER", help="where the images have moved to")
    _add_settings(parser, needs_budget=False)

    step("train", "build the model anew from the labels", trains=True)

    parser = step("export", "write the labels, the model, all items or the history", trains=True)
    parser.add_argument("--labels", help="a .csv, or for boxes also a folder")
    parser.add_argument("--format", choices=["coco", "yolo"], default="coco", help="of that folder (default: coco)")
    parser.add_argument("--model", help="a folder")
    parser.add_argument("--onnx", help="the model as a .onnx file")
    parser.add_argument("--items", help="a .csv")
    parser.add_argument("--history", help="a .csv")


def _add_pool_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="a table, a folder of images, or a COCO, YOLO or VOC export")
    data.add_data_options(parser, _READING)
    parser.add_argument("--source", help="the source of all these items")
    parser.add_argument("--no-labels", action="store_true", help="ignore whatever looks like a label")
    parser.add_argument("--id-column", help="your own ids (default: a digest of each row, or an image's path)")


def _add_settings(parser: argparse.ArgumentParser, *, needs_budget: bool) -> None:
    parser.add_argument("--budget", type=float, required=needs_budget, help="in all, labels already made included")
    parser.add_argument("--classes", type=options.comma_list(str), help="car,bus,...")
    parser.add_argument("--agent", help=f"{options.names_help('agent')} (default: default)")
    parser.add_argument("--picker", help=f"{options.names_help('picker')} (default: diverse)")
    parser.add_argument("--model", help="as for adc run; none if you train your own")
    options.add_metric(parser)
    parser.add_argument("--target", type=float, metavar="SCORE", help="the score that every source should reach")
    parser.add_argument("--updates", type=int, help="gradient steps in each training")
    data.add_prices(parser)


def _add_batch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, help=_OUT)
    parser.add_argument("--format", choices=_FORMATS, help="(default: follows from --out)")
    parser.add_argument("--suggest", action="store_true", help=_SUGGEST)


def _run_step(name: str, run: _Run | None, arguments: argparse.Namespace) -> int:
    from adc_gym.campaign.api import Campaign

    given = {option: value for option, value in vars(arguments).items() if option != "command"}
    folder = given.pop("folder")
    device = given.pop("device", None)
    if name == "init":
        campaign = Campaign.init(folder, device=device, **given)
        outcome: Any = campaign.started
        print(outcome, campaign.status(), sep="\n\n")
    else:
        campaign = Campaign(folder, device=device)
        outcome = run(campaign, given) if run else getattr(campaign, name)(**given)
        text = str(outcome or "")
        if text:
            print(text)
    error = getattr(outcome, "training_error", None)
    if error:
        print(f"adc: the labels are saved, but training failed: {' '.join(error.split())}", file=sys.stderr)
        return 1
    return 0


def _add(campaign: Any, given: dict[str, Any]) -> Any:
    receipt = campaign.add(**given)
    if given["train"]:
        campaign.prepare_next()
    return receipt


def _score(campaign: Any, given: dict[str, Any]) -> str:
    return f"{campaign.score(**given)}\n\n{campaign.status()}".strip()


def _status(campaign: Any, given: dict[str, Any]) -> Any:
    if given["html"]:
        campaign.report(given["html"])
    return json.dumps(asdict(campaign.status()), indent=1) if given["json"] else campaign.status()
