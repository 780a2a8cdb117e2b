"""`adc predict` and `adc export`, which put a saved model to work."""

import argparse
from pathlib import Path
from typing import Any

from adc_gym.cli import data
from adc_gym.errors import InputError


def add_commands(commands: Any) -> None:
    text = "run a saved model on new data"
    predict = commands.add_parser("predict", help=text, description=text)
    predict.add_argument("--data", type=_path, required=True, help="a table, an image, a folder of images or a .npy")
    predict.add_argument("--out", type=_path, required=True, help="a .csv, .xlsx, .parquet or .jsonl")
    predict.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: auto, the faster for the model)")
    predict.set_defaults(command=_predict)

    text = "write a saved model, with its encoder, as one ONNX file"
    export = commands.add_parser("export", help=text, description=text)
    export.add_argument("--onnx", type=_path, required=True, metavar="FILE")
    export.add_argument("--data", type=_path, help="items to check the file on (default: made-up ones)")
    export.set_defaults(command=_export, device="cpu")

    for parser in (predict, export):
        parser.add_argument("folder", type=_path, metavar="MODEL", help="a run's, a model's or a campaign's folder")
        parser.add_argument("--model", help="module:attribute, if the run used a model of your own")
        data.add_data_options(parser, ("encoding",))


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _predict(arguments: argparse.Namespace) -> int:
    from adc_gym.learners.deploy.predictions import check_replaceable, prediction_table, write_predictions

    check_replaceable(arguments.out, arguments.data)
    table = prediction_table(_open(arguments), arguments.data, arguments.encoding)
    write_predictions(table, arguments.out)
    print(f"Wrote {len(table):,} predictions to {arguments.out}")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from adc_gym.learners.deploy.predictions import read_array

    items = arguments.data
    if items and items.suffix.lower() == ".npy":
        items = read_array(items)
    print(_open(arguments).export_onnx(arguments.onnx, items, encoding=arguments.encoding))
    return 0


def _open(arguments: argparse.Namespace) -> Any:
    """A results folder stands for its run, if it has only one."""
    from adc_gym.campaign.api import Campaign
    from adc_gym.campaign.store import FILE
    from adc_gym.learners.saved import CARD, load_model

    folder = arguments.folder
    if (folder / FILE).exists():
        return Campaign(folder, device=arguments.device).model()
    runs = [] if (folder / CARD).exists() else sorted(card.parent for card in folder.glob(f"runs/*/{CARD}"))
    if len(runs) > 1:
        raise InputError(f"{folder} holds {len(runs)} runs; name one, such as {runs[0]}")
    return load_model(runs[0] if runs else folder, arguments.model, arguments.device)
