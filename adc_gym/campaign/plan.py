"""A batch of new items that is chosen, but not handed out yet."""

import base64
from dataclasses import dataclass, replace
from typing import Any

from adc_gym.campaign import recording
from adc_gym.campaign.store import Store
from adc_gym.campaign.stored_outputs import Outputs, from_npy, to_npy


@dataclass(frozen=True)
class Plan:
    """All that handing the batch out will record.

    Attributes:
        random: Whether each item was drawn at random.
        amounts: The number of items from each source.
        reasons: Why each source got that many.
        agent: The agent's state after it has chosen, as JSON.
        outputs: What a model says about the items, if there is one.
    """

    items: list[int]
    random: list[bool]
    amounts: list[int]
    reasons: list[str]
    notes: list[str]
    agent: dict[str, Any] | None
    outputs: Outputs | None

    def issue(self, store: Store) -> int:
        """Returns the batch's number."""
        batch = recording.issue_batch(store, self.items, self.random)
        store.set_fact("agent", self.agent)
        store.delete_outputs(self.items)
        if self.outputs:
            self.outputs.keep(store)
        return batch

    def to_json(self) -> dict[str, Any]:
        if self.outputs is None:
            return vars(self)
        text = base64.b64encode(to_npy(self.outputs.rows)).decode()
        return vars(self) | {"outputs": self.outputs._asdict() | {"rows": text}}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Plan":
        outputs = fields["outputs"]
        if outputs is not None:
            outputs = Outputs(**outputs)._replace(rows=from_npy(base64.b64decode(outputs["rows"])))
        return replace(cls(**fields), outputs=outputs)
