"""`movie` beside the original program: the same dialogues turn by turn, its agent, its speed.

    python experiments/movie_against_tcbot.py CHECKOUT PYTHON2

CHECKOUT is MiuLab/TC-Bot at commit 071a5a0, and PYTHON2 a Python 2.7 with NumPy.
"""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.agents.policies import BehaviourPolicy, Greedy
from jaxdial.bench import workloads
from jaxdial.envs.movie import user
from jaxdial.envs.movie.acts import ACTS, SLOTS

HERE = Path(__file__).parent
STATISTICS = HERE.parent / "tests/envs/movie/tcbot_statistics.csv"
SPECIAL = [None, "I do not care", "NO VALUE MATCHES!!!", "Ticket Available"]


def original(command, given=None):
    call = [sys.argv[2], HERE / "peers/tcbot.py", sys.argv[1], command]
    done = subprocess.run(
        call, input=json.dumps(given).encode(), stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def shipped_agent(env):
    arrays = {name: np.float32(array) for name, array in original("weights").items()}
    layers = {
        "Dense_0": {"kernel": arrays["Wxh"], "bias": arrays["bxh"][0]},
        "Dense_1": {"kernel": arrays["Wd"], "bias": arrays["bd"][0]},
    }
    return Greedy(jd.MLP((80,)).for_env(env), {"params": layers})


def slots_in(bits):
    return [slot for place, slot in enumerate(SLOTS) if int(bits) >> place & 1]


def random_outcomes(state, said, earlier, names):
    """What chance decided in one reply: the slots drawn, likeliest first, and the noise."""
    agenda, noisy = state.user.agenda, state.reply
    told = sorted(slots_in(agenda.telling), key=lambda slot: slot == "moviename")
    return {
        "drawn": told + slots_in(agenda.open & ~earlier.user.agenda.open) + slots_in(agenda.open),
        "noisy_act": ACTS[noisy.act] if noisy.act != said.act else None,
        "noisy_slots": {
            SLOTS[s]: names[noisy.stated[s]] for s in np.flatnonzero(noisy.stated != said.stated)
        },
    }


def count_differences(env, policy, key, count=300):
    """Plays dialogues here, replays them there, and counts the turns that differ in any way."""
    names = SPECIAL + [text for _, text in env.data.values[len(SPECIAL) :]]
    history, actions = jax.jit(dialogues.record)(env, policy, jax.random.split(key, count))
    speak = jax.vmap(jax.vmap(lambda s: user.speak(s.user, user.Goal.of(env.data, s.goal))))
    recorded = jax.device_get((history.state, speak(history.state), history.timestep))
    scripts, ours = [], []
    for number, length in enumerate(history.turns[:, -1].tolist()):
        turns = [jax.tree.map(lambda x, i=(number, t): x[i], recorded) for t in range(length + 1)]
        states, said, timesteps = zip(*turns, strict=True)
        earlier = (states[0], *states[:-1])
        replies = [
            random_outcomes(*each, names) for each in zip(states, said, earlier, strict=True)
        ]
        taken = actions[number].tolist()[:length]
        scripts.append({"goal": int(states[0].goal), "actions": taken, "replies": replies})
        ours += zip(states, timesteps, timesteps[1:], strict=False)
    theirs = [turn for dialogue in original("replay", scripts) for turn in dialogue]
    different = 0
    for (state, before, after), (obs, known, reward, done) in zip(ours, theirs, strict=True):
        tracked = {SLOTS[s]: names[value] for s, value in enumerate(state.tracker.known) if value}
        same = (tracked, after.reward, after.terminated) == (known, reward, done)
        different += not (same and np.allclose(before.obs, obs))
    return {"dialogues": count, "turns": len(ours), "turns_that_differ": different}


def lockstep(env, agent):
    for slot_error, mode, intent_error in [(0, 0, 0), (0.2, 0, 0.1), (0.3, 1, 0.3), (0.3, 3, 0)]:
        noise = {"slot_error": slot_error, "slot_error_mode": mode, "intent_error": intent_error}
        for seed, epsilon in enumerate([0.0, 0.3, 1.0]):
            policy = BehaviourPolicy(agent, epsilon)
            counts = count_differences(jd.make("movie", **noise), policy, jax.random.key(seed))
            yield {**noise, "random_actions": epsilon, **counts}


def agent_scores(agent):
    for row in pd.read_csv(STATISTICS, comment="#").query("policy == 'shipped_dqn'").itertuples():
        noise = {n: getattr(row, n) for n in ("slot_error", "slot_error_mode", "intent_error")}
        ours = jd.evaluate(jd.make("movie", **noise), agent, episodes=100_000)
        names = [f"{m}{se}" for m in ("success", "reward", "turns") for se in ("", "_se")]
        yield noise | {n: ours[n] for n in names} | {f"tcbot_{n}": getattr(row, n) for n in names}


def speed():
    rates = pd.Series(original("speed"))
    yield {"benchmark": "TC-Bot", "per_second": rates.mean(), "per_second_se": rates.sem()}
    clean, noisy = jd.make("movie"), jd.make("movie", slot_error=0.1)
    for name, env, policy in [
        ("rule", clean, jd.rule_policy(clean)),
        ("rule, slot_error=0.1", noisy, jd.rule_policy(noisy)),
        ("random", clean, jd.random_policy(clean)),
    ]:
        row = workloads.measure(workloads.simulation(env, policy))
        yield {"benchmark": name, **row, "times_tcbot_best": row["per_second"] / rates.max()}


if __name__ == "__main__":
    movie = jd.make("movie")
    shipped = shipped_agent(movie)
    tables = {
        "lockstep": lockstep(movie, shipped),
        "agent": agent_scores(shipped),
        "speed": speed(),
    }
    for name, rows in tables.items():
        table = pd.DataFrame(rows).round(4)
        table.to_csv(HERE / f"results/movie_tcbot_{name}.csv", index=False)
        print(table.to_string(index=False), end="\n\n")
