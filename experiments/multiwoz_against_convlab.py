"""`multiwoz` beside the original program: the same dialogues turn by turn, statistics, speed.

    python -m experiments.multiwoz_against_convlab CHECKOUT PYTHON [lockstep parity draws speed]

CHECKOUT is thu-coai/ConvLab-2 at commit b014b81, and PYTHON a Python 3.11 with NumPy, fuzzywuzzy
and python-Levenshtein.
"""

import collections
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.bench import workloads
from jaxdial.envs.multiwoz import acts, text
from jaxdial.envs.multiwoz.acts import DOMAINS, SLOT, SLOTS
from jaxdial.workarounds import linker
from jaxdial.workarounds.jit import jit_by_class
from tests.envs.multiwoz import convlab_probes as probes

HERE = Path(__file__).parent
THEIR_DIALOGUES, OUR_DIALOGUES, GOALS = 1_000, 20_000, 30_000
HEADER = """\
# Statistics of thu-coai/ConvLab-2 at commit b014b81, for the policies of convlab_probes.py.
# experiments/multiwoz_against_convlab.py writes this file.
"""


record = jit_by_class(dialogues.record, run=linker.run)


def original(command, given):
    call = [sys.argv[2], "-W", "ignore", HERE / "peers/convlab.py", sys.argv[1], command]
    done = subprocess.run(call, input=json.dumps(given), stdout=subprocess.PIPE, text=True)
    done.check_returncode()
    return json.loads(done.stdout)


def policies(env):
    return {"rule": jd.rule_policy(env)} | {n: probes.Probe.named(n, env) for n in probes.PATTERNS}


def tables(policy):
    is_probe = isinstance(policy, probes.Probe)
    return [table.tolist() for table in jax.tree.leaves(policy)] if is_probe else None


def at(tree, *place):
    return jax.tree.map(lambda x: x[place], tree)


def goal_parts(data, goal):
    """As ConvLab-2 divides a goal, under the short names of the slots."""

    def stated(values, slots):
        return {slot: data.values[values[SLOT[slot]]] for slot in text.members(slots)}

    found = {}
    for own in (at(goal, place) for place in np.flatnonzero(goal.present)):
        has_first_choice = (own.first_choice != own.values).any()
        found[DOMAINS[own.domains]] = {
            "info": stated(own.values, own.constrained),
            "fail_info": stated(own.first_choice, own.constrained * has_first_choice),
            "reqt": dict.fromkeys(text.members(own.wanted), "?"),
            "book": stated(own.values, acts.BOOKED[own.domains] * own.books),
        }
    return found


def stack(data, state):
    """The agenda from the bottom up."""
    agenda = state.user.agenda
    places = sorted(np.argwhere(agenda.times).tolist(), key=lambda p: agenda.times[tuple(p)])
    domains = state.goal.domains
    return [(DOMAINS[domains[g]], SLOTS[s], data.values[agenda.values[g, s]]) for g, s in places]


def comparable(spoken):
    """Without the values that nothing reads, or that ConvLab-2 invents."""

    def is_read(intent, domain, slot):
        return intent not in ("NoOffer", "NoBook") and (domain != "Taxi" or slot not in "Car Phone")

    # With no domain to book in, ConvLab-2 leaves the rank in place of a value.
    return [
        (*a[:3], "none" if a[1::2] == ["Booking", "1"] else a[3]) for a in spoken if is_read(*a[:3])
    ]


def lockstep(env, count=128):
    """Plays dialogues here, replays them there, and counts the turns that differ in any way."""
    data = jax.device_get(env.data)
    players, lookup = policies(env), probes.Probe.named("lookup", env)
    # These two seldom make the user hang up, so that their dialogues go deep into the rules.
    is_safe = np.array(["-No" not in name for name in env.action_names]) + np.float32(0.01)
    players["lookup, with any other bits"] = lookup.replace(bias=0.03 * is_safe)
    sparse = probes.Probe.named("uniform", env)
    players["uniform, seldom refusing"] = sparse.replace(bias=0.15 * is_safe)
    for seed, (name, policy) in enumerate(players.items()):
        keys = jax.random.split(jax.random.key(seed), count)
        history, actions = jax.device_get(record(probes.Counted(env), policy, keys))
        scripts, ours = [], []
        for number, length in enumerate(history.turns[:, -1]):
            played = [at(history, number, turn) for turn in range(length + 1)]
            states, turns, expected = [each.state[0] for each in played], [], []
            for turn, (now, state) in enumerate(zip(played, states, strict=True)):
                before = states[turn - 1].tracker
                spoken = [list(a) for a in text.system_acts(data, before, state.system)]
                is_bits = turn and name != "rule"
                given = (
                    {"bits": actions[number, turn - 1].tolist()} if is_bits else {"system": spoken}
                )
                reply = text.user_acts(data, state.user.said)
                turns.append(given | {"user": reply, "agenda": stack(data, state)})
                got, earlier = now.timestep.metrics, played[turn - 1].timestep.metrics
                scores = [got[n] for n in ("success", "strict_success", "complete")]
                scores += [
                    got[n] - earlier[n] if turn else -1 for n in ("user_reward", "evaluator_reward")
                ]
                scores += [now.timestep.done]
                scores += [got[f"{n}_score"] for n in ("book", "precision", "recall", "f1")]
                expected.append(
                    (comparable(spoken), np.flatnonzero(now.timestep.obs).tolist(), scores)
                )
            opening = [act[1:] for act in turns[0]["user"]]  # whose empty inform comes last
            goal = goal_parts(data, states[0].goal)
            scripts.append({"goal": goal, "agenda": turns[0]["agenda"] + opening, "turns": turns})
            ours.append(expected)
        different = 0
        for script, own, theirs in zip(scripts, ours, original("replay", scripts), strict=True):
            alike = [
                turn["reply_is_alike"]
                and (comparable(turn["system"]), turn["obs"]) == (spoken, obs)
                and np.allclose(turn["scores"], scores)
                for (spoken, obs, scores), turn in zip(own, theirs, strict=False)
            ]
            different += len(own) - sum(alike)
            if not all(alike):
                first = alike.index(False)
                print(script["goal"], script["turns"][first]["user"], own[first], theirs[first])
        turns = sum(map(len, ours))
        yield {"policy": name, "dialogues": count, "turns": turns, "turns_that_differ": different}


def parity(env):
    """Also writes the original's statistics for the tests."""
    rows = {}
    for name, policy in policies(env).items():
        count = THEIR_DIALOGUES // (4 if name.startswith("recite") else 1)  # Those are slow there.
        given, rows[name] = {"probe": tables(policy), "count": count}, {"n": count}
        for statistic, parts in probes.statistics(
            pd.DataFrame(original("outcomes", given)).fillna(0)
        ).items():
            rows[name][statistic], rows[name][f"{statistic}_se"] = probes.estimate(*parts)
        ours = probes.statistics(probes.outcomes(env, policy, OUR_DIALOGUES, seed=len(rows)))
        yield from ({"policy": name} | row for row in probes.compared(ours, pd.Series(rows[name])))
    table = pd.DataFrame(rows).T.rename_axis("policy")
    probes.ORIGINAL.write_text(HEADER + table.round(4).to_csv(float_format="%g"))


def draws(env):
    """What a replay takes as given: every value in a goal, and each act of the rule policy."""
    data, key = jax.device_get(env.data), jax.random.key(0)
    goals = jax.jit(jax.vmap(lambda key: env.reset(key)[0].goal))(jax.random.split(key, GOALS))
    goals, ours = jax.device_get(goals), collections.Counter()
    for number in range(GOALS):
        goal = goal_parts(data, at(goals, number))
        ours[" ".join(goal)] += 1
        for domain, parts in goal.items():
            ours.update(f"{domain} {k} {s} {v}" for k in parts for s, v in parts[k].items())
    theirs = collections.Counter(word for goal in original("goals", GOALS) for word in goal)
    chances = [stats.binomtest(ours[w], ours[w] + theirs[w]).pvalue for w in ours | theirs]
    yield {"of": "goals", "size": GOALS, "comparisons": len(chances), "least_p": min(chances)}

    count = 50 * 128
    theirs = pd.DataFrame(original("outcomes", {"probe": None, "count": count})).filter(like="-")
    rows = []
    for keys in jax.random.split(key, (count // 128, 128)):
        history, spoken = jax.device_get(record(env, jd.rule_policy(env), keys))
        said = spoken.said * ~history.timestep.done[:, :-1, None, None]
        rows += [collections.Counter() for _ in keys]
        for number, turn, topic, layer in np.argwhere(said):
            own, intent = said[number, turn, topic, layer], acts.LAYERS[layer][0]
            names = [f"{acts.TOPICS[topic]}-{intent}-{slot}" for slot in text.members(own)]
            other = {acts.BOOKING: ["Booking-Book-Ref"], acts.GENERAL: ["general-greet-none"]}
            rows[number - len(keys)].update(other.get(topic, names))
    ours, theirs = (side.fillna(0) for side in pd.DataFrame(rows).align(theirs, axis=1))
    chances = stats.ttest_ind(ours, theirs, equal_var=False).pvalue
    yield {
        "of": "the rule's acts",
        "size": count,
        "comparisons": len(chances),
        "least_p": min(chances),
    }


def speed(env):
    """The policy `lookup` on both sides, in CPU time."""
    lookup, best = probes.Probe.named("lookup", env), {}
    for name, memoised, count in [("stock", False, 60), ("memoised", True, 500)]:
        given = {"memoised": memoised, "count": count}
        rates = pd.Series(original("speed", given | {"probe": tables(lookup)}))
        best[name] = rates.max()
        yield {
            "benchmark": f"ConvLab-2, {name}",
            "per_second": rates.mean(),
            "per_second_se": rates.sem(),
        }
    pydial = jd.make("pydial/CR/3")
    for name, task, policy in [
        ("lookup", env.replace(reward_kind="evaluator"), lookup),
        ("rule", env, jd.rule_policy(env)),
        ("pydial/CR/3, rule", pydial, jd.rule_policy(pydial)),
    ]:
        row = workloads.measure(workloads.simulation(task, policy), time.process_time)
        ratios = {
            f"times_{n}": row["per_second"] / rate for n, rate in best.items() if task is not pydial
        }
        yield {"benchmark": name, **row, **ratios}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lockstep, parity, draws, speed)}
    for name in sys.argv[3:] or parts:
        table = pd.DataFrame(parts[name](jd.make("multiwoz")))
        table.to_csv(
            HERE / f"results/multiwoz_convlab_{name}.csv", index=False, float_format="%.6g"
        )
        print(table.to_string(index=False), end="\n\n")
