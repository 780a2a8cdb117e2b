"""A campaign's agent, whose state lasts from one command to the next."""

import base64
from typing import Any

from adc_gym.agents import Context, make_agent, start_agent
from adc_gym.campaign.store import Store
from adc_gym.core.state import Unstorable, keeps_its_own_state, load_object, save_object
from adc_gym.core.storage import from_bytes, to_bytes


class StoredAgent:
    """The agent is built and reset by each command, and then gets back the attributes that acting had changed.

    So its constants, and what it takes from the context, are always today's. It starts anew with another agent or a
    new source.

    Attributes:
        problem: Why its state cannot be kept, if it cannot.
    """

    def __init__(self, store: Store, context: Context) -> None:
        self._store = store
        self._identity = {"name": store.setup.agent, "sources": context.num_sources}
        self.problem: str | None = None
        record = store.fact("agent") or {}
        self._start(context)
        try:
            self._after_reset = self._attribute_bytes()
            if record.get("identity") == self._identity:
                load_object(self.agent, from_bytes(base64.b64decode(record["state"])))
        except Exception as error:  # Loading may run the user's code, which may have changed since.
            self.problem = str(error) if isinstance(error, Unstorable) else f"loading its state raised {error!r}"
            self._start(context)

    def to_json(self) -> dict[str, Any] | None:
        """For the fact `agent`. None if its state cannot be kept."""
        try:
            state = save_object(self.agent)
            if not self.problem and not keeps_its_own_state(self.agent):
                now = self._attribute_bytes()
                state = {name: value for name, value in state.items() if now[name] != self._after_reset.get(name)}
            text = base64.b64encode(to_bytes(state)).decode()
        except Unstorable as error:
            self.problem = str(error)
            return None
        return {"identity": self._identity, "state": text}

    def _start(self, context: Context) -> None:
        self.agent = make_agent(self._store.setup.agent)
        start_agent(self.agent, context)

    def _attribute_bytes(self) -> dict[str, bytes]:
        return {name: to_bytes({name: value}) for name, value in save_object(self.agent).items()}
