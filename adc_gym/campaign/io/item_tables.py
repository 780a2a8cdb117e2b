"""Items as the tables that users see."""

from collections.abc import Sequence

import pandas as pd

from adc_gym.campaign.io.ids import CHECK, check_code, holds_digest
from adc_gym.campaign.items import Items, fetch
from adc_gym.campaign.store import Store
from adc_gym.campaign.suggestions import suggestions

SUGGESTION = "suggestion"
THEIRS = " (data)"  # Follows the name of a pool's column if one of ours has it too.


def with_ids(store: Store, items: Items, reserved: Sequence[str] = ()) -> pd.DataFrame:
    """`item_id`, `source`, and the items' own columns. `reserved` are further columns that will be added."""
    names = store.source_names()
    ours = pd.DataFrame({"item_id": items.ids, "source": [names[source] for source in items.sources]})
    repeated = [
        name for name in ours if name in items.shown and items.shown[name].str.strip().tolist() == ours[name].tolist()
    ]
    theirs = items.shown.drop(columns=repeated)
    clashing = {name: name + THEIRS for name in theirs if name.casefold() in (*ours, "label", "state", *reserved)}
    return pd.concat([ours, theirs.rename(columns=clashing)], axis=1)


def batch_table(store: Store, numbers: Sequence[int], *, suggest: bool) -> pd.DataFrame:
    """The same with any check codes and suggestions, and last an empty `label`."""
    items = fetch(store, numbers, images=False)
    table = with_ids(store, items, [CHECK, SUGGESTION] if suggest else [CHECK])
    digests = [store.digest_of(number) for number in numbers]
    if not all(map(holds_digest, items.ids, digests)):
        table[CHECK] = [check_code(digest) for digest in digests]
    if suggest:
        suggested = suggestions(store)
        table[SUGGESTION] = pd.Series([suggested.get(number) for number in numbers], dtype=object)
    return table.assign(label=None)
