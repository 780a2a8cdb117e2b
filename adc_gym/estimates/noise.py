"""Finding sources whose labels are partly random, from items scored before any training on them.

A label is taken to follow the model's own beliefs with probability 1 - rate, and chance otherwise.
A model that is merely weak or overconfident errs on its close calls and towards its second choices,
which softening its beliefs explains. Random labels strike its surest answers just as often.
"""

import numpy as np

from adc_gym.core.state import Stateful
from adc_gym.tasks.objectives import ChanceLosses

# Beliefs are softmax(-sharpness x loss) over candidate labels. The range covers an overconfident
# classifier at one end and a precise regression at the other.
_SHARPNESS = 2.0 ** np.arange(-3, 9, 0.5)
_RATES = np.arange(0, 0.85, 0.1)
_LEAST_RATE = 0.2  # Below this, doubting labels costs more on hard items than it saves.
_LEAST_EVIDENCE = 5.0  # Log-likelihood gained over a rate of zero.
_AS_STATED = int(np.searchsorted(_SHARPNESS, 1.4))  # Undoes label smoothing and little more.
_LEAST_TRUST = 0.02  # So that a surprising pattern that is real can still be learnt.
_LEAST_CLASSES = 4  # With fewer, a model that has memorised a hard source looks like noise on an easy one.
_LEAST_SKILL = 0.3  # Log-likelihood per item above chance.
_VALUES_AT_ONCE = 2**15
_FORGETTING = 2  # An item counts (labels bought then / labels bought now) to this power.


def likelihood_ratios(own: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """How much likelier than chance each label is at each sharpness, shape (n, S).

    Args:
        own: The loss of each item under its label, shape (n,).
        candidates: Its loss under each label that chance might give, its own among them, shape (n, C).
    """
    lowest = candidates.min(1)
    num_chunks = -(-candidates.size // _VALUES_AT_ONCE)
    with np.errstate(invalid="ignore"):
        gaps = lowest[:, None] - candidates  # The lowest loss gives exp(0), so the mean cannot vanish.
        chunks = np.array_split(gaps, num_chunks)
        chance = np.concatenate([np.exp(chunk[:, None] * _SHARPNESS[:, None]).mean(2) for chunk in chunks])
        ratios = np.exp((lowest - own).clip(max=0)[:, None] * _SHARPNESS) / chance
    return np.nan_to_num(ratios, nan=1.0)


class NoiseModel(Stateful):
    """Each source's rate of random labels, and each item's trust: the chance that its label is not one.

    Attributes:
        rates: Shape (K,); 0 unless the evidence is strong.
    """

    STATE = ("rates", "_weight", "_sharpness", "_evidence", "_updated_at", "_ratios", "_num_items")

    def __init__(self, num_sources: int, num_classes: int) -> None:
        self._num_classes = num_classes
        self._weight = np.zeros(num_sources)
        self.rates = np.zeros(num_sources)
        self._sharpness = np.zeros(num_sources, int)
        self._evidence = [np.zeros((1, len(_RATES)))] * num_sources
        self._updated_at = np.ones(num_sources)
        self._ratios: list[list[np.ndarray]] = [[] for _ in range(num_sources)]
        self._num_items = 0

    def weigh(self, sources: np.ndarray, chance: ChanceLosses) -> np.ndarray:
        """Hear of new items, and return the trust in each."""
        own = chance.own.double().cpu().numpy()
        candidates = chance.candidates.double().cpu().numpy()
        readings = range(own.shape[1])
        ratios = np.hstack([likelihood_ratios(own[:, each], candidates[:, each]) for each in readings])
        trust = np.ones(len(sources))
        for source in np.unique(sources):
            trust[sources == source] = self.add(source, ratios[sources == source])
        return trust

    def add(self, source: int, ratios: np.ndarray) -> np.ndarray:
        """Weigh new items of one source, in order of arrival, and return their trust.

        `ratios` has a column per sharpness, repeated for each reading of the outputs.
        """
        self._ratios[source].append(ratios.astype(np.float32))
        self._num_items += len(ratios)
        kept = (self._updated_at[source] / self._num_items) ** _FORGETTING
        self._updated_at[source] = self._num_items
        self._weight[source] = kept * self._weight[source] + len(ratios)
        new = np.log(ratios[:, :, None] * (1 - _RATES) + _RATES + 1e-30).sum(0)
        self._evidence[source] = kept * self._evidence[source] + new
        self._sharpness[source], self.rates[source] = self._explain(self._evidence[source], self._weight[source])
        return self._trust(source, ratios)

    def _explain(self, evidence: np.ndarray, num_items: float) -> tuple[int, float]:
        """The sharpness and rate to believe, from the log-likelihood of each pair relative to chance."""
        best = evidence.max()
        sharpness, rate = divmod(int(evidence.argmax()), len(_RATES))
        if _RATES[rate] >= _LEAST_RATE and best - evidence[:, 0].max() >= _LEAST_EVIDENCE:
            return sharpness, _RATES[rate]
        # On an easy source every answer is equally sure, so softening and noise fit equally well. Take the
        # model at its word if it is far above chance there.
        stated = evidence[_AS_STATED:]
        sharpness, rate = divmod(int(stated.argmax()), len(_RATES))
        skilled = self._num_classes >= _LEAST_CLASSES and best > _LEAST_SKILL * num_items
        as_good = stated.max() > best - 1 and stated.max() - stated[:, 0].max() >= 2 * _LEAST_EVIDENCE
        if skilled and as_good and _RATES[rate] > _LEAST_RATE:
            return _AS_STATED + sharpness, _RATES[rate]
        return 0, 0.0

    def trust_in(self, source: int) -> np.ndarray:
        """That of all of a source's items, by what is known now."""
        return self._trust(source, np.concatenate(self._ratios[source]))

    def _trust(self, source: int, ratios: np.ndarray) -> np.ndarray:
        rate = self.rates[source]
        if not rate:
            return np.ones(len(ratios))
        believed = (1 - rate) * ratios[:, self._sharpness[source]]
        return np.maximum(believed / (believed + rate), _LEAST_TRUST)
