"""What training on rated dialogues does to a policy, with scripted raters on `restaurant`.

python -m experiments.ratings
"""

import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial import evaluation
from jaxdial.agents import dialogues
from jaxdial.envs.slot_filling import act_text

DISLIKED = "request_terrace"
SEEDS, DIALOGUES, TRIALS = 3, 50, 2_000
RATERS = {
    "task success": lambda success, actions: success,
    f"success without {DISLIKED}": lambda success, actions: success and DISLIKED not in actions,
}


def simulated(env, policy, seed, episode):
    """Each state of the simulator's dialogue, with its timestep and the hypotheses heard."""
    history, _ = evaluation.replayed(env, policy, seed, episode)
    for turn in range(history.turns[0, -1] + 1):
        now = jax.tree.map(lambda x, turn=turn: x[0, turn], (history.state, history.timestep))
        heard = now[0].heard
        acts = [
            act_text.from_user(
                env.domain.ontology, jax.tree.map(lambda x, n=n: x[n], heard.hypotheses), chance
            )
            for n, chance in enumerate(heard.confidences.tolist())
            if chance > 0
        ]
        yield *now, acts


def collect(env, policy, rater, count, file):
    """Plays the simulator's users to an agent, and saves the rater's verdicts."""
    agent = jd.Agent(env, policy, seed=1)
    for episode in range(count):
        agent.reset(episode)
        turns = list(simulated(env, policy, 1, episode))
        for _, _, acts in turns[:-1]:
            if not agent.is_over:
                agent.respond(acts)
        agent.rate(file, rater(bool(turns[-1][0].success), [turn.action for turn in agent.turns]))


@jax.jit
def outcomes(env, policy):
    history, actions = dialogues.record(env, policy, jax.random.split(jax.random.key(2), TRIALS))
    asks = (actions == env.action_names.index(DISLIKED)) & ~history.timestep.done[:, :-1]
    last = jax.tree.map(lambda x: x[:, -1], history.outcome())
    return {
        "asks": asks.any(1),
        "success": last["success"],
        "reward": last["reward"],
        "approved": last["success"] * ~asks.any(1),
    }


def measured(env, policy):
    return {name: np.mean(values).item() for name, values in outcomes(env, policy).items()}


def main():
    env, rows = jd.make("restaurant"), []
    quick = {"eval_every": 4_000, "eval_episodes": 200, "test_episodes": 200}
    for run in jd.sweep(jd.DQN(env), seeds=SEEDS, seed=10, **quick):
        rows.append({"rater": "none", **measured(env, run.policy)})
        for name, rater in RATERS.items():
            with tempfile.TemporaryDirectory() as folder:
                collect(env, run.policy, rater, DIALOGUES, file := Path(folder, "rated.jsonl"))
                after = jd.train(jd.Rated.of(run.learner, file), seed=run.seed, start=run, **quick)
            rows.append({"rater": name, **measured(env, after.policy)})
    groups = pd.DataFrame(rows).groupby("rater", sort=False)
    table = groups.mean().join(groups.sem(), rsuffix="_se").round(3)
    table.to_csv(Path(__file__).parent / "results" / "ratings.csv")
    print(table)


if __name__ == "__main__":
    main()
