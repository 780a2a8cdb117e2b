import math

import numpy as np
import pytest
from helpers import blobs, finish, observation

from adc_gym import Context, InputError
from adc_gym.agents import make_agent
from adc_gym.agents.epsilon_greedy import EpsilonGreedy
from adc_gym.agents.equal import Equal
from adc_gym.agents.ucb import Ucb
from adc_gym.names import builtin_names


def started(agent, num_sources=3):
    agent.reset(Context(num_sources, 100, np.ones(num_sources), np.random.default_rng(0)))
    return agent


@pytest.mark.parametrize("name", builtin_names("agent"))
@pytest.mark.parametrize("task", ["generated", blobs((0, 1, 9, 60, 60))], ids=["generated", "uneven"])
def test_every_agent_spends_the_budget_repeatably_and_forgets(name, task):
    agent = make_agent(name)

    def outcome(seed):
        env = finish(task, agent, seed, budget=90, purchase_size=4, buy_every=2, updates=40)
        assert env.episodes.ledger.counts.sum() == 90
        return env.episodes.ledger.counts.tolist(), env.test_scores().tolist()

    first, other, again = outcome(0), outcome(1), outcome(0)
    assert first == again != other


def test_ucb_follows_equation_7():
    seen = observation([0.5, 0.3, 0.9], [100, 8, 50], support=[100, 8, 0])
    bounds = Ucb(bound=2, alpha=0.5).upper_bounds(seen, t=math.e**4)
    assert bounds == pytest.approx([0.5 + 2 * 0.1, 0.3 + 2 * 8**-0.5, math.inf])


def test_ucb_counts_what_was_collected_when_only_a_subset_is_scored():
    seen = observation([0.5, 0.3], [100, 8], support=[8, 8])
    assert Ucb(bound=2).upper_bounds(seen, t=math.e**4) == pytest.approx([0.5 + 2 * 0.1, 0.3 + 2 * 8**-0.5])


def test_ucb_turns_to_a_thin_source_as_time_passes():
    agent = started(Ucb())
    actions = [agent.act(observation([0.5, 0.3], [100, 8])) for _ in range(40)]
    # 0.2 = sqrt(ln t / 4) (1 / sqrt 8 - 1 / 10) at t = 12.05
    assert actions == [0] * 12 + [1] * 28


def test_epsilon_follows_equation_5():
    agent = started(EpsilonGreedy(), 4)
    assert agent.epsilon(1, 4, 10) == 1
    assert agent.epsilon(math.e, 4, 1000) == pytest.approx(0.05)
    actions = np.array([agent.act(observation([0, 0, 1, 0], [25] * 4)) for _ in range(3000)])
    explored = np.mean([agent.epsilon(t, 4, 100) for t in range(1, 3001)])
    assert np.mean(actions != 2) == pytest.approx(0.75 * explored, abs=0.02)


def test_equal_buys_where_least_is_spent_and_otherwise_rotates():
    agent = started(Equal())
    assert agent.act(observation([0] * 3, [9, 2, 5])) == 1
    assert agent.act(observation([0] * 3, [9, 2, 5], available=[1, 0, 1])) == 2
    assert [agent.act(observation([0] * 3, [9, 2, 5], buying=0)) for _ in range(4)] == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ucbb", "unknown agent 'ucbb'.*ucb"),
        ("no_such_module:Agent", "cannot load"),
        ("math:nothing", "cannot load"),
        ("math:pi", "not an agent"),
        ("mine.py:Agent", "mine:Agent"),
    ],
)
def test_a_bad_agent_is_named(spec, message):
    with pytest.raises(InputError, match=message):
        make_agent(spec)
