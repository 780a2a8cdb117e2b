"""`Campaign`: what the command line does, as one method each. Every call stands alone, so nothing need stay running."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from adc_gym.campaign import recording
from adc_gym.campaign.accounts import check_budget, set_prices
from adc_gym.campaign.answers import agreement
from adc_gym.campaign.changes import change_settings
from adc_gym.campaign.io import exports, image_folders, report
from adc_gym.campaign.io.item_tables import batch_table
from adc_gym.campaign.io.read_labels import LabelReader
from adc_gym.campaign.io.write_batch import batch_writer
from adc_gym.campaign.receipts import Batch, Receipt
from adc_gym.campaign.request import prepare_request, record_scores, request
from adc_gym.campaign.status import Status, is_behind, kept_estimates
from adc_gym.campaign.store import transaction
from adc_gym.data.tables import Data
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.files import write_atomically

if TYPE_CHECKING:
    from adc_gym.learners.saved import TrainedModel


def _check_device(device: str | None) -> None:
    if device is not None:
        from adc_gym.core.devices import choose_device  # Many commands never need torch.

        choose_device(device)


class Campaign:
    """Opens the campaign in a folder. `Campaign.init` starts a new one, and docs/campaigns.md is the manual.

    Args:
        device: `cpu`, `cuda` or `cuda:N`. By default the faster one for the model.

    Attributes:
        started: What `init` found, on the object that it returns.
    """

    def __init__(self, folder: str | Path, *, device: str | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self.started = Receipt([])
        _check_device(device)
        self._device = device
        with transaction(self.folder):
            pass

    @classmethod
    def init(
        cls,
        folder: str | Path,
        data: Data,
        *,
        budget: float,
        test_data: Data | None = None,
        kind: str | None = None,
        prices: Mapping[Any, float] | None = None,
        image_size: int | None = None,
        seed: int = 0,
        device: str | None = None,
        **options: Any,
    ) -> "Campaign":
        """Start a campaign. Labels that `data` already has count towards the budget.

        Args:
            folder: Where the campaign is kept.
            data: The pool: a DataFrame, a table file, a folder of images, or an export with boxes.
            budget: The number of labels to buy, or the money to spend if sources have prices.
            test_data: Labelled items to measure on. They are never trained on or charged.
            kind: `classification`, `multi-label`, `regression` or `detection`.
            prices: The price of a label by source name; 1 for those left out.
            image_size: The longer side that images are resized to.
            seed: Fixes which items are drawn, and the training.
            **options: `classes`, `agent`, `picker`, `model`, `metric`, `target`, `updates`, and those of `ReadOptions`.
        """
        _check_device(device)
        require_count("seed", seed, least=0)
        if kind is not None:
            require_choice("kind", kind, ["classification", "multi-label", "regression", "detection"])
        from adc_gym.campaign import intake

        notes = intake.start(
            Path(folder).expanduser(),
            data,
            options | {"budget": budget},
            test_data=test_data,
            kind=kind,
            prices=prices or {},
            image_size=image_size,
            seed=seed,
            device=device,
        )
        campaign = cls(folder, device=device)
        campaign.started = campaign._update_model(Receipt(notes))
        return campaign

    def extend(self, data: Data, *, prices: Mapping[Any, float] | None = None, **options: Any) -> Receipt:
        """Add items, and with them perhaps sources and labels. Items that are there already are passed over."""
        from adc_gym.campaign import intake

        with transaction(self.folder, write=True) as store:
            notes = intake.extend(store, data, options, prices or {})
        return self._update_model(Receipt(notes))

    def set(
        self, *, prices: Mapping[Any, float] | None = None, images: str | Path | None = None, **changes: Any
    ) -> Receipt:
        """Change the settings that `init` takes and the `prices`, add `classes`, or say where the `images` are."""
        with transaction(self.folder, write=True) as store:
            if images is not None:
                image_folders.relocate(store, Path(images).expanduser())
            is_outdated, notes = change_settings(store, changes, self._device)
            set_prices(store, prices or {})
            check_budget(store)
        return self._update_model(Receipt(notes)) if is_outdated else Receipt([])

    def next(
        self,
        count: int = 0,
        out: str | Path | None = None,
        *,
        format: str | None = None,
        scores: Data | None = None,
        recheck: int = 0,
        suggest: bool = False,
    ) -> Batch:
        """Choose up to `count` items, and mark them as out for labelling.

        Args:
            out: A .csv or .xlsx, a .json for Label Studio or a .zip for CVAT.
            scores: From your own trainer: `item_id`, and `loss` or a column of probabilities per class.
            recheck: How many of the labels most likely to be wrong go out again, besides the `count` new items.
            suggest: Whether items come with the model's answer. Those that measure the model get none.
        """
        require_count("recheck", recheck, least=0)
        require_count("count", count, least=0 if recheck else 1)
        with batch_writer(out, format, suggest=suggest) as write, transaction(self.folder, write=True) as store:
            made = request(store, int(count), int(recheck), scores, self._device, suggest=suggest)
            notes = made.notes + write(store, made.items)
            table = batch_table(store, sorted(made.items), suggest=suggest)
        return Batch(made.batch, table, made.counts, made.reasons, notes)

    def prepare_next(self) -> None:
        """Plan a batch like the last one now, so that `next` in a later process need not import torch.

        `adc campaign add` ends with this. It hands nothing out, and `next` gives the same batch with or without it.
        """
        with suppress(InputError, OSError), transaction(self.folder, write=True) as store:  # `next` will report them.
            prepare_request(store, self._device)

    def rewrite(
        self, out: str | Path, batch: int | None = None, *, format: str | None = None, suggest: bool = False
    ) -> Receipt:
        """Write the items still out in one batch, or in all, again."""
        with batch_writer(out, format, suggest=suggest) as write, transaction(self.folder) as store:
            return Receipt(write(store, recording.outstanding(store, batch)))

    def release(self, batch: int | None = None) -> Receipt:
        """Return the items still out in one batch, or in all, to the pool, and their cost to the budget."""
        with transaction(self.folder, write=True) as store:
            return Receipt([f"Released {recording.release(store, batch)} items"])

    def add(self, data: Data, *, revert: bool = False, train: bool = True, **options: Any) -> Receipt:
        """Record a file of labels, whole or not at all, and then train.

        Args:
            revert: Whether the file's labels overrule all other answers, even a correction.
            **options: The file's `encoding` and `decimal` mark, and `accept_empty`: whether an image that a COCO file
                lists without boxes has been looked at and has none.
        """
        with transaction(self.folder, write=True) as store:
            reader = LabelReader(store, **options)
            origin = "a DataFrame" if isinstance(data, pd.DataFrame) else Path(data).name
            answers = reader.read(data)
            if not answers:
                raise InputError(f"{origin} speaks of no item")
            unasked = recording.unasked_note(store, answers)
            counts = recording.record_answers(store, answers, origin, revert=revert)
        notes = [recording.summary(counts), *unasked, *reader.notes]
        receipt = Receipt(notes, {name: counts[name] for name in recording.OUTCOMES})
        return self._update_model(receipt) if train else receipt

    def score(self, scores: Data) -> Receipt:
        """Measure your own model, without starting a batch.

        Args:
            scores: As for `next`. Test items and labelled items that your model has not trained on measure it.
        """
        with transaction(self.folder, write=True) as store:
            return Receipt(record_scores(store, scores))

    def skip(self, ids: Sequence[str]) -> Receipt:
        """Never ask for these items or train on them, say because their images are damaged. Any label stays."""
        with transaction(self.folder, write=True) as store:
            item_ids = [ids] if isinstance(ids, str) else list(ids)
            answers = LabelReader(store).read(pd.DataFrame({"item_id": item_ids, "label": "(skip)"}))
            skipped = recording.record_answers(store, answers, "skip")["skipped"]
            unused = recording.set_aside(store, [answer.item for answer in answers])
        return Receipt([f"{skipped} skipped, {unused} with a label set aside"])

    def agreement(self) -> dict[str, Any]:
        """How well several answers to one item agree, for each of the `sources` and of the `labellers`."""
        with transaction(self.folder) as store:
            return agreement(store)

    def status(self) -> Status:
        """Spending, scores and forecasts. Print it, or read the fields that docs/campaign-reports.md lists."""
        with transaction(self.folder) as store:
            return Status.of(store)

    def report(self, out: str | Path) -> None:
        """Write the status as one HTML file."""
        path = Path(out).expanduser()
        if path.exists() and not path.read_bytes().startswith(report.MARK.encode()):
            raise InputError(f"{path} exists and is not a report; choose another name")
        write_atomically(path, report.render(self.folder.resolve().name, self.status()).encode())

    def train(self) -> None:
        """Build the model anew from the labels."""
        from adc_gym.campaign.training import train

        with transaction(self.folder) as store:
            if store.setup.model == "none":
                raise InputError("this campaign trains no model; choose one with adc campaign set --model")
        train(self.folder, self._device)

    def model(self) -> "TrainedModel":
        """The model for all labels so far."""
        from adc_gym.campaign.training import stored_model

        self._catch_up()
        with transaction(self.folder) as store:
            model = stored_model(store, self._device)
        assert model is not None
        return model

    def labels(self) -> pd.DataFrame:
        """The items to train on: `item_id`, `source`, their own columns and `label`."""
        with transaction(self.folder) as store:
            return exports.item_table(store, only_labelled=True)

    def items(self) -> pd.DataFrame:
        """A table like `labels()` of all items, with their `state`."""
        with transaction(self.folder) as store:
            return exports.item_table(store, only_labelled=False)

    def history(self) -> pd.DataFrame:
        """Every change, oldest first."""
        with transaction(self.folder) as store:
            return exports.history_table(store)

    def export(
        self, what: str | None = None, out: str | Path | None = None, *, format: str = "coco", **outs: str | Path | None
    ) -> Receipt:
        """Write `labels`, `items` or `history` to a .csv, the `model` or boxed `labels` to a folder, or `onnx`.

        `export("labels", "labels.csv")` and `export(labels="labels.csv")` are the same.
        """
        if what is not None and out is None:
            raise InputError(f"say where to write the {what}")
        if what is not None:
            outs[what] = out
        wanted = {name: Path(path).expanduser() for name, path in outs.items() if path}
        if not wanted:
            raise InputError("say what to export: --labels, --model, --onnx, --items or --history")
        for name in wanted:
            require_choice("export", name, ["labels", "items", "history", "model", "onnx"])
        return Receipt([self._export(name, path, format) for name, path in wanted.items()])

    def _export(self, what: str, path: Path, format: str) -> str:
        """Returns what to tell the user."""
        if what == "onnx":
            return str(self.model().export_onnx(path))
        if what == "model":
            self._catch_up()
        with transaction(self.folder) as store:
            if what == "model":
                exports.export_model(store, path)
            elif path.suffix.lower() == ".csv":
                exports.export_table(store, what, path)
            elif what == "labels":
                exports.export_labelled_images(store, path, format)
            else:
                raise InputError(f"{path} must end in .csv")
        return f"Wrote {path}"

    def _catch_up(self) -> None:
        with transaction(self.folder) as store:
            needed = is_behind(store) or not store.fact("model") or store.setup.model == "none"
        if needed:
            self.train()

    def _update_model(self, receipt: Receipt) -> Receipt:
        """After labels are safe. Nothing that goes wrong here can take them back."""
        try:
            with transaction(self.folder) as store:
                behind = is_behind(store)
            try:
                if behind:
                    self.train()
            finally:
                self._update_estimates()
        except Exception as error:
            return replace(receipt, training_error=str(error) or type(error).__name__)
        return receipt

    def _update_estimates(self) -> None:
        with transaction(self.folder) as store:
            if kept_estimates(store):
                return
        from adc_gym.campaign.scoring import refresh

        with transaction(self.folder, write=True) as store:
            refresh(store)
