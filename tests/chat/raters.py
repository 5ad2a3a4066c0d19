"""Simulated users who talk to an `Agent`, and scripted raters of their dialogues."""

import jax
import numpy as np

import jaxdial as jd
from jaxdial.agents import dialogues, evaluation
from jaxdial.envs.slot_filling import act_text
from jaxdial.workarounds import random

DISLIKED = "request_terrace"
TRIALS = 2_000
RATERS = {
    "task success": lambda success, actions: success,
    f"success without {DISLIKED}": lambda success, actions: success and DISLIKED not in actions,
}


def simulated(env, policy, seed, episode):
    """Each state of the simulator's dialogue, with its timestep and its N-best list."""
    history, _ = evaluation.replayed(env, policy, random.key_of(seed), episode)
    for turn in range(history.turns[0, -1] + 1):
        now = jax.tree.map(lambda x, turn=turn: x[0, turn], (history.state, history.timestep))
        nbest = now[0].nbest
        acts = [
            act_text.from_user(
                env.domain.ontology, jax.tree.map(lambda x, n=n: x[n], nbest.hypotheses), chance
            )
            for n, chance in enumerate(nbest.confidences.tolist())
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
