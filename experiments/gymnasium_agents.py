"""The adapter's speed, and sb3-contrib's MaskablePPO learning through it.

pip install sb3-contrib && python experiments/gymnasium_agents.py [speed] [learning]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxdial as jd
from jaxdial.agents.evaluation import summarise
from jaxdial.gym import DialogueEnv, DialogueVectorEnv
from jaxdial.results.statistics import Sampling

RESULTS = Path(__file__).parent / "results"
STEPS = {"zodiac": 12_288, "restaurant": 24_576}
SEEDS, EPISODES = 3, 300


def turns_per_second(task, num_envs, seed):
    """Of CPU time, with random legal actions. A step that only resets is not a turn."""
    env = DialogueVectorEnv(task, num_envs) if num_envs > 1 else DialogueEnv(task)
    random, (_, info) = np.random.default_rng(seed), env.reset(seed=seed)
    turns, over, start = 0, np.zeros(num_envs, bool), time.process_time()
    while time.process_time() < start + 0.5:
        mask = info["action_mask"]
        turns += num_envs - over.sum()
        _, _, terminated, truncated, info = env.step((mask * random.random(mask.shape)).argmax(-1))
        if num_envs > 1:
            over = terminated | truncated
        elif terminated or truncated:
            _, info = env.reset()
    return turns / (time.process_time() - start)


def speed():
    rows = [
        {
            "task": task,
            "num_envs": num_envs,
            "turns_per_second": turns_per_second(task, num_envs, seed),
        }
        for task in STEPS
        for num_envs in (1, 256)
        for seed in range(SEEDS)
    ]
    rates = pd.DataFrame(rows).groupby(["task", "num_envs"], sort=False).turns_per_second
    return rates.agg(turns_per_second="mean", turns_per_second_se="sem").round(-1)


def score(env, model):
    """On the dialogues of `evaluate` with seed 100."""
    outcomes = []
    for episode in range(EPISODES):
        (obs, _), rewards, over = env.reset(seed=None if episode else 100), [], False
        while not over:
            action, _ = model.predict(obs, action_masks=env.action_masks(), deterministic=True)
            obs, reward, terminated, truncated, info = env.step(action)
            rewards, over = [*rewards, reward], terminated or truncated
        outcomes.append({"success": info["success"], "reward": sum(rewards), "turns": len(rewards)})
    return summarise(pd.DataFrame(outcomes))


def over_seeds(runs):
    """With the errors of `Results.summary`, for seeds that all met the same dialogues."""
    row = {}
    for name in ("success", "reward"):
        sampling = Sampling.of(runs[f"{name}_se"].to_numpy(), shares=True)
        error = sampling.added_to(np.nan_to_num(runs[name].sem()))
        row |= {name: runs[name].mean(), f"{name}_se": error}
    return pd.Series(row)


def learning():
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.env_checker import check_env
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    rows = []
    for task, steps in STEPS.items():
        env = DialogueEnv(task)
        check_env(env)
        for name, policy in {"random": jd.random_policy, "rule": jd.rule_policy}.items():
            scores = jd.evaluate(env.task, policy(env.task), EPISODES, seed=100)
            rows.append({"task": task, "policy": name, **scores})
        for seed in range(SEEDS):
            envs = make_vec_env(DialogueEnv, 8, seed=8 * seed, env_kwargs={"task": task})
            envs = VecNormalize(envs, norm_obs=False)
            model = MaskablePPO(
                "MlpPolicy", envs, 2e-3, n_steps=128, batch_size=256, n_epochs=4, seed=8 * seed
            )
            rows.append({"task": task, "policy": "MaskablePPO", **score(env, model.learn(steps))})
    return pd.DataFrame(rows).groupby(["task", "policy"], sort=False).apply(over_seeds).round(3)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("speed", "learning"):
        table = {"speed": speed, "learning": learning}[name]()
        table.to_csv(RESULTS / f"gymnasium_{name}.csv")
        print(table)
