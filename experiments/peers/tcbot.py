"""Drives your own checkout of TC-Bot, with text generation off. Runs under Python 2.7.

    python2 tcbot.py CHECKOUT speed|weights|replay

Each command prints JSON. `replay` reads dialogues from standard input.
"""

import copy
import json
import os
import pickle
import sys
import time

os.chdir(os.path.join(sys.argv[1], "src"))
sys.path.insert(0, ".")
sys.dont_write_bytecode = True

from deep_dialog import dialog_config
from deep_dialog.agents import AgentDQN, RequestBasicsAgent
from deep_dialog.dialog_system import DialogManager, text_to_dict
from deep_dialog.nlg import nlg
from deep_dialog.usersims import RuleSimulator, usersim_rule

SETTINGS = {
    "max_turn": 40,
    "slot_err_probability": 0,
    "slot_err_mode": 0,
    "intent_err_probability": 0,
    "simulator_run_mode": 3,
    "simulator_act_level": 0,
    "learning_phase": "all",
    "epsilon": 0,
    "agent_run_mode": 3,
    "agent_act_level": 0,
    "trained_model_path": None,
}


def unpickle(path):
    with open("deep_dialog/" + path, "rb") as stream:
        return pickle.loads(stream.read().replace(b"\r\n", b"\n"))


def assemble(agent_class):
    dialog_config.run_mode = 3
    acts, slots = (text_to_dict("deep_dialog/data/" + f) for f in ("dia_acts.txt", "slot_set.txt"))
    table = unpickle("data/movie_kb.1k.p")
    goals = {"all": unpickle("data/user_goals_first_turn_template.part.movie.v1.p")}
    agent = agent_class(table, acts, slots, SETTINGS)
    user = RuleSimulator(unpickle("data/dicts.v3.p"), acts, slots, goals, SETTINGS)
    mute = nlg()
    mute.diaact_nl_pairs, mute.translate_diaact = {"dia_acts": {}}, lambda act: ""
    agent.set_nlg_model(mute)
    user.set_nlg_model(mute)
    return DialogManager(agent, user, acts, slots, table)


def speed():
    """Turns a second in five repeats: the rule agent, no features, and a warm lookup cache."""
    manager, rates = assemble(RequestBasicsAgent), []
    for _ in range(7):
        began, turns = time.time(), 0
        for _ in range(2000):
            manager.initialize_episode()
            while not manager.episode_over:
                manager.next_turn(record_training_data=False)
                turns += 1
        rates.append(turns / (time.time() - began))
    return rates[2:]


def weights():
    model = unpickle("checkpoints/rl_agent/noe2e/agt_9_478_500_0.98000.p")["model"]
    return {name: array.tolist() for name, array in model.items()}


class CounterRNG:
    """Stands in for the user's `random` module, and lands on the recorded outcome."""

    def __init__(self):
        self.reply = None

    def choice(self, options):
        return next((slot for slot in self.reply["drawn"] if slot in options), options[0])

    def corrupt(self, state):
        state["diaact"] = self.reply["noisy_act"] or state["diaact"]
        for slot, value in self.reply["noisy_slots"].items():
            state["inform_slots"].pop(slot, None)
            if value is not None:
                state["inform_slots"][str(slot)] = value.encode("utf-8")


def replay():
    """Each dialogue's observations, tracked values and rewards under its recorded actions."""
    manager, rng, replays = assemble(AgentDQN), CounterRNG(), []
    agent, user = manager.agent, manager.user
    usersim_rule.random, user.corrupt = rng, rng.corrupt
    for dialogue in json.load(sys.stdin):
        rng.reply, turns = dialogue["replies"][0], []
        user._sample_goal = lambda goals, index=dialogue["goal"]: goals["all"][index]
        manager.initialize_episode()
        for turn, action in enumerate(dialogue["actions"]):
            agent.run_policy = lambda features, action=action: action
            rng.reply = dialogue["replies"][turn + 1]
            known = copy.copy(manager.state_tracker.current_slots["inform_slots"])
            done, reward = manager.next_turn(record_training_data=False)
            turns.append([agent.representation[0].tolist(), known, reward, done])
        replays.append(turns)
    return replays


json.dump({"speed": speed, "weights": weights, "replay": replay}[sys.argv[2]](), sys.stdout)
