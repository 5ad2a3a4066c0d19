"""`movie` against statistics of the original program."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct
from scipy import stats

import jaxdial as jd
from jaxdial.agents.policies import Script
from jaxdial.envs.movie.acts import ACTS, SLOTS

ORIGINAL = pd.read_csv(Path(__file__).with_name("tcbot_statistics.csv"), comment="#").query(
    "policy != 'shipped_dqn'"  # It needs TC-Bot's weights; experiments/ compares it.
)
METRICS = ("success", "reward", "turns")
EPISODES = 20_000
# Bonferroni: a faithful simulator fails some comparison with a chance of at most 1%.
LEVEL = 0.01 / (len(ORIGINAL) * len(METRICS))
Z_LIMIT = stats.norm.isf(LEVEL / 2)


class Echo(struct.PyTreeNode):
    """Answers the user's question, or says thanks. It reads them from the features."""

    informs: jnp.ndarray  # [S], the action that informs each slot
    thanks: int

    def init(self, timestep):
        return None

    def act(self, key, carry, timestep):
        asked = timestep.obs[len(ACTS) + len(SLOTS) :][: len(SLOTS)]
        is_request = timestep.obs[ACTS.index("request")] > 0
        return None, jnp.where(is_request, self.informs[asked.argmax()], self.thanks)


def build_policy(name, env):
    def each(act, slots):
        return [f"{act}_{slot}" for slot in slots.split()]

    names = env.action_names
    if name == "random":
        return jd.random_policy(env)
    if name in ("request_basics", "warm_start_rule"):
        return jd.rule_policy(env)
    if name == "echo":
        informs = [names.index(f"inform_{s}") if f"inform_{s}" in names else 0 for s in SLOTS]
        return Echo(jnp.array(informs), names.index("thanks"))
    basics = each("request", "moviename starttime city date theater numberofpeople")
    extras = each("request", "state distanceconstraints zip video_format theater_chain")
    ending = [*each("inform", "theater starttime date taskcomplete"), "thanks"]
    script = {
        "blind_script_11": basics + ending,
        "blind_script_16": basics + extras + ending,
        "request_all": [*(n for n in names if n.startswith("request")), "thanks"],
        "inform_all": [n for n in names if n.startswith("inform")],
    }[name]
    # Scripts of one length share a compiled program.
    return Script.of(env, script + script[-1:] * (env.max_turns - len(script)))


def disagreements(env, row):
    """The metrics that differ by more than sampling error."""
    noise = {n: getattr(row, n) for n in ("slot_error", "slot_error_mode", "intent_error")}
    policy = build_policy(row.policy, env)
    ours = jd.evaluate(env.replace(**noise), policy, EPISODES, row.Index, per_episode=True)
    found = {}
    # Successes are counts, and some are too rare for a normal approximation.
    wins = [int(ours.success.sum()), round(row.success * row.dialogues)]
    if stats.fisher_exact([wins, [EPISODES - wins[0], row.dialogues - wins[1]]]).pvalue < LEVEL:
        found["success"] = ours.success.mean(), row.success
    for metric in ("reward", "turns"):
        error = np.hypot(ours[metric].sem(), getattr(row, f"{metric}_se"))
        if abs(ours[metric].mean() - getattr(row, metric)) > Z_LIMIT * error:
            found[metric] = ours[metric].mean(), getattr(row, metric)
    return found


@pytest.mark.parametrize("policy", ORIGINAL.policy.unique())
def test_success_reward_and_length_agree_with_tcbot(movie, policy):
    for row in ORIGINAL[ORIGINAL.policy == policy].itertuples():
        assert not disagreements(movie, row), row


def test_the_comparison_notices_a_wrong_noise_level(movie):
    row = next(ORIGINAL.query("policy == 'request_basics' and slot_error == 0.1").itertuples())
    assert set(disagreements(movie, row._replace(slot_error=0.12))) == {"success", "reward"}
