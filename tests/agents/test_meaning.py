"""Weights keep what their inputs and actions meant, or are refused."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from toys import Corridor, small_dqn

import jaxdial as jd
from jaxdial.agents.policies import require_fit
from jaxdial.registry import tasks

ROWS = [
    (f"inn {n}", ("north", "south", "east")[n % 3], ("thai", "greek", "polish")[n // 4], f"tel {n}")
    for n in range(12)
]
HEADER = "name,area,food,phone"
CHANGES = {
    "a value": lambda text: text.replace("north", "west"),
    "a name": lambda text: text.replace("inn 3", "pub"),
    "two headings": lambda text: text.replace("area,food", "food,area"),
}


def domain(folder, change=str, name="inns.csv"):
    (folder / name).write_text(change("\n".join([HEADER, *map(",".join, ROWS)])))
    return jd.make(folder / name)


def untrained(learner):
    """A policy with no weights, for what is refused before any are read."""
    return learner.greedy_policy(None)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("net", [jd.MLP(), jd.GNN(portable=False)], ids=["mlp", "gnn"])
def test_a_table_of_equal_sizes_is_refused_everywhere(tmp_path, change, net):
    env, other = domain(tmp_path), domain(tmp_path, change)
    assert np.array_equal(env.domain.ontology.sizes, other.domain.ontology.sizes)
    policy = untrained(jd.DQN(env, net))
    for use in (jd.evaluate, jd.transcript, jd.Agent, lambda e, p: jd.PPO(e, net).adopt(p)):
        with pytest.raises(jd.UsageError, match=r"does not fit the task: .* where the network"):
            use(other, policy)


def test_transfer_that_keeps_its_meaning_is_allowed(tmp_path):
    env, renamed = domain(tmp_path), domain(tmp_path, CHANGES["a value"])
    moved = domain(tmp_path, lambda text: text.replace("tel", "fax"), "copy.csv")
    pupil = untrained(jd.Imitation(env)).replace(weights=7)
    assert jd.DQN(moved.replace(error_rate=0.3)).adopt(pupil) == 7
    require_fit(jd.make("restaurant"), untrained(jd.DQN(env, jd.GNN())))
    per_slot = untrained(jd.DQN(env, jd.GNN(shared_head=False)))
    require_fit(renamed, per_slot)
    with pytest.raises(jd.UsageError, match="its actions have 'request_food'"):
        require_fit(domain(tmp_path, CHANGES["two headings"]), per_slot)


def test_reordered_actions_are_refused():
    swapped = type("Swapped", (Corridor,), {"action_names": ("stop", "walk", "bribe")})
    with pytest.raises(jd.UsageError, match="'stop' where the network knows 'walk'"):
        jd.evaluate(swapped(), untrained(jd.DQN(Corridor())))


class Own(nn.Module):
    slope: float = 0.0
    note: str = ""

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(3)(nn.leaky_relu(nn.Dense(8)(obs), self.slope))


def test_a_start_must_compute_the_same():
    learner = small_dqn(Corridor(), net=Own())
    policy = learner.policy(learner.init(jax.random.key(0)))
    assert learner.replace(net=Own(note="changes nothing")).adopt(policy) is policy.weights
    for net in (Own(slope=0.5), jd.MLP((8,), dueling=True)):
        with pytest.raises(jd.UsageError, match="of another network"):
            learner.replace(net=net).adopt(policy)


class WithWeights(nn.Module):
    def setup(self):
        self.torso, self.head = nn.Dense(5), nn.Dense(3)

    def encode(self, obs):
        return self.torso(obs)

    def __call__(self, obs):
        return self.head(self.encode(obs))


class Halving(nn.Module):
    def encode(self, obs):
        return obs / 2

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(3)(self.encode(obs))


class Cutting(Halving):
    def encode(self, obs):
        return obs[:2]


@pytest.mark.parametrize(("net", "kept"), [(WithWeights(), 4), (Halving(), 4), (Cutting(), 2)])
def test_encode_is_applied_beforehand_only_if_that_changes_nothing(net, kept):
    learner, key = small_dqn(Corridor(), net=net), jax.random.key(0)
    state, _ = jax.eval_shape(lambda own: own.update(key, own.init(key), jnp.int32(0)), learner)
    assert state.replay.items.obs.shape[1:] == (kept,)
    assert learner.encoded(np.ones(4, np.float32)).tolist() == [1] * kept


def test_any_spelling_of_a_path_is_one_task(tmp_path, monkeypatch):
    domain(tmp_path), domain(tmp_path, name="pubs.csv")
    monkeypatch.chdir(tmp_path)
    for spelt in ("./inns.csv", f"{tmp_path}/inns.csv"):
        assert tasks.is_same(spelt, "inns.csv")
        assert tasks.is_same(f"restaurant+{spelt}", "restaurant+inns.csv")
        assert not tasks.is_same(spelt, "pubs.csv")
        with pytest.raises(jd.UsageError, match="only different"):
            jd.make(f"inns.csv+{spelt}")
    monkeypatch.chdir(tmp_path.parent)
    assert tasks.is_same(f"{tmp_path}/inns.csv", "inns.csv")


def test_the_tables_that_are_drawn_at_random_never_change(tmp_path):
    """Run folders hold digests of them. These were computed by version 0.1.0."""
    found = [
        hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(tables)))
        for env in (jd.make("restaurant"), domain(tmp_path))
        for tables in [(env.domain.cells, env.domain.confusions, env.goals)]
    ]
    assert [each.hexdigest()[:16] for each in found] == ["6c6136515d43e54f", "c594a3bdb460b21e"]
