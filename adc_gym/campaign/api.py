"""`Campaign`: what the command line does, as one method each. Every call stands alone, so nothing need stay running."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from adc_gym.campaign import configuration, recording
from adc_gym.campaign.accounts import check_budget, set_prices
from adc_gym.campaign.answers import agreement
from adc_gym.campaign.configuration import Setup
from adc_gym.campaign.io import exports, image_folders, report
from adc_gym.campaign.io.insert_items import insert_items, insert_tests
from adc_gym.campaign.io.item_tables import batch_table
from adc_gym.campaign.io.read_labels import LabelReader
from adc_gym.campaign.io.read_pool import ReadOptions, read_pool
from adc_gym.campaign.io.read_tests import read_tests
from adc_gym.campaign.io.write_batch import batch_writer
from adc_gym.campaign.items import fetch
from adc_gym.campaign.status import Status, is_behind, kept_estimates
from adc_gym.campaign.store import Store, transaction
from adc_gym.data.tables import Data, listed
from adc_gym.errors import InputError, require_choice, require_count
from adc_gym.files import write_atomically
from adc_gym.money import to_amount

if TYPE_CHECKING:
    from adc_gym.learners.saved import TrainedModel

_SAMPLE_PER_SOURCE = 100
_INHERITED = ("label_column", "source_column", "split_column", "missing_label", "id_column", "source_pattern")


@dataclass(frozen=True, repr=False)
class Receipt:
    """What a call changed. Printing it gives the notes.

    Attributes:
        counts: For `add`, how many answers were `labelled`, `corrected`, `skipped`, `known`, `outdated` and `blank`,
            and how many `confirmed` a label or were `outvoted`.
        training_error: Why the model could not be trained. The labels are kept all the same.
    """

    notes: list[str]
    counts: dict[str, int] = field(default_factory=dict)
    training_error: str | None = None

    def __repr__(self) -> str:
        return "\n".join(self.notes)


@dataclass(frozen=True, repr=False)
class Batch:
    """Items that are out for labelling. Printing it says how many come from each source, and why.

    Attributes:
        number: The batch's number, counted from 1.
        items: A row per item, with an empty column `label`. Fill that in and give the table to `Campaign.add`.
        counts: The number of items from each source.
        reasons: Why each source got that many.
        notes: Remarks, such as the files that were written.
    """

    number: int
    items: pd.DataFrame
    counts: dict[str, int]
    reasons: dict[str, str]
    notes: list[str]

    def __repr__(self) -> str:
        width = max(map(len, self.counts), default=0)
        lines = [f"  {name:{width}} {count:5}  {self.reasons[name]}" for name, count in self.counts.items()]
        return "\n".join([f"Batch {self.number}: {len(self.items)} items", *lines, *self.notes])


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
        from adc_gym.campaign.encoding import shrinking_notes, with_defaults, with_encoder

        require_count("seed", seed, least=0)
        if kind is not None:
            require_choice("kind", kind, ["classification", "multi-label", "regression", "detection"])
        reading = _take_read_options(options, ["classes", "agent", "picker", "model", "metric", "target", "updates"])
        inherited = {name: getattr(reading, name) for name in _INHERITED}
        setup = configuration.with_changes(
            Setup(kind or "", [], 0, seed=seed, reading=inherited), budget=budget, **options
        )
        pool = read_pool(data, setup, reading, Path(folder).expanduser())
        tests = None
        if test_data is not None:
            is_decided = pool.setup.classes or pool.setup.kind != "classification"
            so_far = pool.setup if is_decided else replace(pool.setup, kind=setup.kind)
            tests = read_tests(test_data, so_far, reading, frozenset(pool.sources), Path(folder).expanduser())
            pool = replace(pool, setup=tests.setup)
        configuration.check_classes(pool.setup)
        configuration.check_target(pool.setup)
        pool = with_encoder(pool, image_size)
        pool = replace(pool, setup=with_defaults(pool.setup, pool.table, options.get("picker"), image_size, device))
        with transaction(Path(folder).expanduser(), create=True) as store:
            setup = pool.setup
            store.setup = setup
            store.record("started", json.dumps({"budget": to_amount(setup.budget), "classes": setup.classes}))
            notes = insert_items(store, pool, reading.id_column, prices or {})
            if tests:
                notes += insert_tests(store, tests, reading.id_column)
            notes += _check_learning(store)
        campaign = cls(folder, device=device)
        inputs = ", ".join(f"{name} ({kind})" for name, kind in setup.columns.items())
        classes = f" of {listed(setup.classes, 12)}" if setup.classes else ""
        heading = f"{setup.kind.capitalize()}{classes} from {inputs}"
        campaign.started = campaign._update_model(Receipt([heading, *shrinking_notes(pool), *notes]))
        return campaign

    def extend(self, data: Data, *, prices: Mapping[Any, float] | None = None, **options: Any) -> Receipt:
        """Add items, and with them perhaps sources and labels. Items that are there already are passed over."""
        from adc_gym.campaign.encoding import with_encoder

        with transaction(self.folder, write=True) as store:
            given = {name: value for name, value in options.items() if value is not None}
            reading = _take_read_options(store.setup.reading | given)
            pool = read_pool(data, store.setup, reading, self.folder)
            pool = with_encoder(pool, image_size=None)
            store.setup = pool.setup
            notes = insert_items(store, pool, reading.id_column, prices or {})
        return self._update_model(Receipt(notes))

    def set(
        self, *, prices: Mapping[Any, float] | None = None, images: str | Path | None = None, **changes: Any
    ) -> Receipt:
        """Change the settings that `init` takes and the `prices`, add `classes`, or say where the `images` are."""
        from adc_gym.campaign.encoding import for_model

        with transaction(self.folder, write=True) as store:
            if images is not None:
                image_folders.relocate(store, Path(images).expanduser())
            old = store.setup
            new = configuration.with_changes(old, **changes)
            if new.model != old.model:
                new = for_model(new, fetch(store, store.first_items(_SAMPLE_PER_SOURCE)).table, None, self._device)
            if new.model == "none" and not changes.get("picker") and new.picker == "diverse":
                new = replace(new, picker="random")  # Your own trainer gives no features.
            store.setup = new
            configuration.check_classes(new)
            configuration.check_target(new)
            set_prices(store, prices or {})
            if changes.get("agent"):
                store.set_fact("agent", None)
            if changes.get("agent") or changes.get("metric") or new.target != old.target:
                store.set_fact("estimates", None)
            retrain = any(
                getattr(old, name) != getattr(new, name) for name in ("classes", "model", "metric", "updates")
            )
            if new != old:
                given = {name: value for name, value in changes.items() if value is not None}
                store.record("changed training" if retrain else "changed settings", str(given))
            notes = _check_learning(store) if retrain or new.picker != old.picker else []
            check_budget(store)
        return self._update_model(Receipt(notes)) if retrain or new.target != old.target else Receipt([])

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
        from adc_gym.campaign.request import request

        require_count("recheck", recheck, least=0)
        require_count("count", count, least=0 if recheck else 1)
        with batch_writer(out, format, suggest=suggest) as write, transaction(self.folder, write=True) as store:
            made = request(store, int(count), int(recheck), scores, self._device, suggest=suggest)
            notes = made.notes + write(store, made.items)
            table = batch_table(store, sorted(made.items), suggest=suggest)
        return Batch(made.batch, table, made.counts, made.reasons, notes)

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
    ) -> None:
        """Write `labels`, `items` or `history` to a .csv, the `model` or boxed `labels` to a folder, or `onnx`.

        `export("labels", "labels.csv")` and `export(labels="labels.csv")` are the same.
        """
        if what is not None and out is None:
            raise InputError(f"say where to write the {what}")
        wanted = {name: Path(path).expanduser() for name, path in (outs | {what or "": out}).items() if path}
        if not wanted:
            raise InputError("say what to export: --labels, --model, --onnx, --items or --history")
        for name in wanted:
            require_choice("export", name, ["labels", "items", "history", "model", "onnx"])
        for name, path in wanted.items():
            self._export(name, path, format)

    def _export(self, what: str, path: Path, format: str) -> None:
        if what == "onnx":
            self.model().export_onnx(path)
            return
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
                estimated = kept_estimates(store)
            if not estimated:
                from adc_gym.campaign.scoring import refresh

                with transaction(self.folder, write=True) as store:
                    refresh(store)
            if behind:
                self.train()
        except Exception as error:
            return replace(receipt, training_error=str(error) or type(error).__name__)
        return receipt


def _take_read_options(options: dict[str, Any], others: Sequence[str] = ()) -> ReadOptions:
    names = [each.name for each in fields(ReadOptions)]
    for name in options:
        require_choice("option", name, [*names, *others])
    return ReadOptions(**{name: options.pop(name) for name in names if name in options})


def _check_learning(store: Store) -> list[str]:
    """Try the model and the picker on two items now, and not when the first labels have been paid for."""
    from adc_gym.campaign.training import rehearse

    return rehearse(store)
