"""`multiwoz` against statistics of the original program."""

import pandas as pd
import pytest

import jaxdial as jd
from tests.envs.multiwoz import convlab_probes as probes

pytestmark = pytest.mark.medium
ORIGINAL = pd.read_csv(probes.ORIGINAL, comment="#", index_col=0)
DIALOGUES = 6_000
# Bonferroni: a faithful simulator fails some comparison with a chance of at most 1%.
LEVEL = 0.01 / ORIGINAL.filter(like="_se").size


def disagreements(env, policy, name):
    found = probes.statistics(probes.outcomes(env, policy, DIALOGUES))
    rows = list(probes.compared(found, ORIGINAL.loc[name]))
    assert len(rows) == ORIGINAL.filter(like="_se").shape[1]
    return {row["statistic"]: row for row in rows if not row["p"] > LEVEL}


@pytest.mark.parametrize("name", ORIGINAL.index)
def test_statistics_agree_with_convlab(multiwoz, name):
    policy = jd.rule_policy(multiwoz) if name == "rule" else probes.Probe.named(name, multiwoz)
    assert not disagreements(multiwoz, policy, name)


def test_the_comparison_notices_a_little_noise(multiwoz):
    noisy, lookup = multiwoz.replace(slot_error=0.02), probes.Probe.named("lookup", multiwoz)
    assert "strict_success" in disagreements(noisy, lookup, "lookup")
