"""The 18 tasks against statistics of the original program."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdial as jd
from jaxdial.envs.slot_filling.ontology import DONT_CARE
from jaxdial.run.programs import program_of
from tests.envs.slot_filling import pydial_statistics as statistics

FALSE_ALARM = 0.01  # for all the comparisons of a test together
DIALOGUES = 3_000

pytestmark = pytest.mark.medium


def limit(comparisons):
    return stats.norm.isf(FALSE_ALARM / 2 / comparisons)


@pytest.fixture(scope="module")
def table(needs_data):
    needs_data("pydial")
    return statistics.compare(jd.make, statistics.reference(), DIALOGUES)


def test_every_statistic_of_every_task_and_policy_is_within_sampling_error(table):
    compared = table.dropna(subset="pydial")
    assert compared.z.notna().all()
    assert (
        compared.query("policy in ['rule', 'random']").groupby("policy").task.nunique().eq(18).all()
    )
    outliers = compared[compared.z.abs() > limit(len(compared))]
    assert outliers.empty, outliers.to_string()


def test_no_statistic_is_biased_over_the_tasks(table):
    compared = table.dropna().eval("gap = ours - pydial").eval("variance = error ** 2")
    sums = compared.groupby(["policy", "statistic"])[["gap", "variance"]].sum()
    z = sums.gap / np.sqrt(sums.variance)
    assert z.abs().max() < limit(len(z)), z[z.abs() > 3].to_string()


def test_under_one_dialogue_in_ten_thousand_has_an_act_cut_short(table):
    assert table.query("statistic == 'overflow'").groupby("policy").ours.mean().max() < 1e-4


@pytest.mark.parametrize(
    "change", [{"user": "unfriendly"}, {"error_rate": 0.18}, {"user.double_check": 0.0}]
)
def test_the_comparison_notices_a_changed_simulator(table, change):
    row = statistics.reference().query("task == 'pydial/LAP/3' and policy == 'rule'")
    changed = statistics.compare(lambda task: jd.make(task, **change), row, DIALOGUES)
    errors = table.query("task == 'pydial/LAP/3' and policy == 'rule'").error.to_numpy()
    assert ((changed.ours - changed.pydial) / errors).abs().max() > limit(len(table))


@pytest.mark.parametrize(
    ("domain", "features", "actions", "goals", "dont_cares"),
    [
        ("CR", 268, 16, 56, [0.357, 0.518, 0.125]),
        ("SFR", 636, 25, 1748, [0.365, 0.493, 0.141]),
        ("LAP", 257, 40, 2832, [0.395, 0.473, 0.132]),
    ],
)
def test_the_sizes_and_goals_of_each_domain(table, domain, features, actions, goals, dont_cares):
    env = jd.make(f"pydial/{domain}/1")
    _, timestep = statistics.reset(env, jax.random.key(0))
    assert sum(part.shape[1] for part in jax.tree.leaves(timestep.obs)) == features
    assert (len(env.action_names), len(env.goals.slots)) == (actions, goals)
    weights = np.diff(env.goals.cumulative, prepend=0)
    shares = np.bincount((np.asarray(env.goals.values) == DONT_CARE).sum(1), weights)
    assert shares == pytest.approx(dont_cares, abs=1e-3)


def test_the_six_environments_of_a_domain_share_one_program(needs_data):
    needs_data("pydial")
    learners = [jd.learner("dqn", f"pydial/SFR/{number}") for number in range(1, 7)]
    assert len({program_of(learner) for learner in learners}) == 1
    assert [learner.env.task for learner in learners] == [f"pydial/SFR/{n}" for n in range(1, 7)]
