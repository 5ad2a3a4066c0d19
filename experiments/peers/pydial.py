"""Drives your own checkout of PyDial, with logging off. Runs under Python 2.7.

    python2 pydial.py CHECKOUT DOMAIN ENVIRONMENT POLICY DIALOGUES SEED

POLICY is `time-rule`, `time-dqn` or `time-gp`, which print its speed as JSON; `time-benchmark`,
which does so for four batches of DIALOGUES training dialogues with half as many test dialogues
after each; or `rule` or a name from `pydial_probes`, which print a line of JSON for each dialogue.
"""

import copy
import json
import logging
import os
import pprint
import shutil
import sys
import tempfile
import time

sys.dont_write_bytecode = True
ROOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "..")
sys.path.append(os.path.join(ROOT, "tests", "envs", "slot_filling"))  # for pydial_probes

import numpy as np
import pydial_probes

CHECKOUT, DOMAIN, ENVIRONMENT, POLICY = sys.argv[1:5]
DIALOGUES, SEED = map(int, sys.argv[5:])
os.chdir(CHECKOUT)
sys.path[0] = os.getcwd()
OUT, sys.stdout = sys.stdout, sys.stderr

from ontology import DataBaseSQLite, FlatOntologyManager, Ontology
from utils import ContextLogger, Settings, dact

CONFIG = "config/pydial_benchmarks/env%s-hdc-%s.cfg" % (ENVIRONMENT, DOMAIN)
Settings.init(config_file=CONFIG, seed=SEED)
logging.disable(logging.CRITICAL)
# Even then it walks the stack and formats beliefs for each message, which is most of its time.
for level in ("debug", "info", "dial", "results", "warning"):
    setattr(ContextLogger.ContextLogger, level, lambda *arguments, **keywords: None)
pprint.pformat = lambda *arguments, **keywords: ""
Ontology.init_global_ontology()
NAME = Settings.config.get("GENERAL", "domains")
SPECIAL = ["**NONE**", "dontcare"]

import Simulate
from policy import SummaryUtils
from policy.HDCPolicy import HDCPolicy
from usersimulator.ConfusionModel import EMLevenshteinConfusionModel


def simulation():
    rate = Settings.config.getfloat("exec_config", "testerrorrate") / 100
    return Simulate.SimulationSystem(error_rate=rate)


def evaluator(system):
    return system.agent_factory.agents["Smith"].evaluation_manager.domainEvaluators[NAME]


def use_dqn(folder):
    """The benchmark's settings, which its file holds as comments, but never saving."""
    with open(CONFIG) as file:
        lines = file.read().split("#[dqnpolicy]\n")[1].split("\n\n")[0].splitlines()
    Settings.config.add_section("dqnpolicy")
    for line in lines:
        Settings.config.set("dqnpolicy", *[part.strip() for part in line[1:].split("=")])
    use_policy("dqn", folder)
    from policy.DQNPolicy import DQNPolicy

    DQNPolicy.savePolicyInc = lambda self: None


def use_gp(folder):
    Settings.config.add_section("gpsarsa")
    Settings.config.set("gpsarsa", "scale", "3")
    use_policy("gp", folder)
    from policy.GPPolicy import GPPolicy

    GPPolicy.savePolicy = lambda *arguments: None


def use_policy(name, folder):
    Settings.config.set("policy", "policytype", name)
    for option in ("inpolicyfile", "outpolicyfile"):
        Settings.config.set("policy", option, os.path.join(folder, "policy"))


def speed():
    folder = tempfile.mkdtemp()
    if POLICY != "time-rule":
        {"time-dqn": use_dqn, "time-gp": use_gp}[POLICY](folder)
    system, turns = simulation(), 0
    system.run(session_id="start-up")
    began = time.clock()
    for number in range(DIALOGUES):
        system.run(session_id=str(number))
        turns += evaluator(system).num_turns
    seconds = time.clock() - began
    shutil.rmtree(folder)
    OUT.write(json.dumps({"turns": turns / seconds, "dialogues": DIALOGUES / seconds}) + "\n")


def benchmark():
    folder, seconds = tempfile.mkdtemp(), {"training": 0, "testing": 0}
    use_dqn(folder)
    system = simulation()
    system.run(session_id="start-up")
    policy = system.agent_factory.agents["Smith"].policy_manager.domainPolicies[NAME]
    for phase, count in [("training", DIALOGUES), ("testing", DIALOGUES // 2)] * 4:
        policy.learning = policy.is_training = phase == "training"
        began = time.clock()
        for number in range(count):
            system.run(session_id=str(number))
        seconds[phase] += time.clock() - began
    shutil.rmtree(folder)
    OUT.write(json.dumps(seconds) + "\n")


def hurry():
    """Halves the time of a dialogue without changing its distribution. Timings do not use this."""
    queries, distances = {}, {}
    query = DataBaseSQLite.DataBase_SQLite.entity_by_features
    distance = EMLevenshteinConfusionModel.levenshteinDistance

    def cached_query(database, constraints):
        if isinstance(constraints, list):
            key = [(each.slot, each.op, each.val) for each in constraints]
        else:
            key = [(slot, "=", value) for slot, value in constraints.items()]
        key = tuple(sorted(each for each in key if each[2] != "dontcare"))
        if key not in queries:
            queries[key] = query(database, constraints)
        rows = queries[key]
        return rows if key else [rows[i] for i in Settings.random.permutation(len(rows))]

    def cached_distance(model, *words):
        if words not in distances:
            distances[words] = distance(model, *words)
        return distances[words]

    def top_two(belief):
        pairs = [pair for pair in dict(belief.iteritems()).items() if pair[0] != "**NONE**"]
        return sorted(pairs, key=lambda pair: -pair[1])[:2], False

    def any_value(domain, slot, nodontcare=False, notthese=(), conditional_values=()):
        if slot not in domain.ontology["informable"]:
            return domain.ontology["type"] if slot == "type" else None
        values = domain.ontology["informable"][slot] + ["dontcare"] * (not nodontcare)
        values = [value for value in values if value not in notthese]
        return values[Settings.random.randint(len(values))] if values else "dontcare"

    DataBaseSQLite.DataBase_SQLite.entity_by_features = cached_query
    EMLevenshteinConfusionModel.levenshteinDistance = cached_distance
    SummaryUtils.getTopBeliefsExcludingNone, SummaryUtils.entropy = top_two, lambda belief: 0
    FlatOntologyManager.FlatDomainOntology.getRandomValueForSlot = any_value
    dact.DactItem.__deepcopy__ = lambda item, memo: copy.copy(item)


def belief_vector(belief, rules):
    """The places and values of the entries that are not zero."""
    beliefs, features, vector = belief["beliefs"], belief["features"], []
    for slot, values in rules["informable"].items():
        vector += [beliefs[slot].get(value, 0.0) for value in values + SPECIAL]
    for part, listed in [("method",) * 2, ("discourseAct",) * 2, ("requested", "requestable")]:
        vector += [beliefs[part][name] for name in rules[listed]]
    vector += [features["lastActionInformNone"], features["offerHappened"]]
    vector += features["inform_info"]
    return [(place, float(value)) for place, value in enumerate(vector) if value]


def record():
    with open("ontology/ontologies/%s-rules.json" % NAME) as file:
        rules = json.load(file)
    hurry()
    system, turns, rule = simulation(), [], HDCPolicy.nextAction
    answer = system.simulator.act_on

    def listen(system_act):
        act, domain, heard = answer(system_act)
        hypotheses = [(each.to_string(), each.P_Au_O) for each in heard]
        turns.append({"sys": system_act, "user": act.to_string(), "hyps": hypotheses})
        return act, domain, heard

    def decide(policy, belief):
        turn, actions, last = turns[-1], policy.actions, policy.lastSystemAction
        turn["obs"], names = belief_vector(belief, rules), actions.action_names
        if POLICY == "rule":
            turn["next"] = rule(policy, belief)
            return turn["next"]
        mask = ~np.isin(names, actions.getNonExecutable(belief, last))
        odds = pydial_probes.weights(POLICY, names, mask, len(turns) - 1)
        is_fixed = np.count_nonzero(odds) == 1
        index = odds.argmax() if is_fixed else Settings.random.choice(len(odds), p=odds / sum(odds))
        turn.update(mask=mask.astype(int).tolist(), action=names[index])
        turn["next"] = actions.Convert(belief, names[index], last)
        return turn["next"]

    system.simulator.act_on, HDCPolicy.nextAction = listen, decide
    for number in range(DIALOGUES):
        del turns[:]
        users = system.simulator.simUserManagers
        if number % 50 == 49 and int(ENVIRONMENT) > 2:  # Break the ties between neighbours anew.
            users[NAME].error_simulator.nBestGenerator.confusionModel.__init__(NAME)
        system.run(session_id=str(number))
        outcome = {"success": bool(evaluator(system).outcome), "n": evaluator(system).num_turns}
        outcome.update(patience=users[NAME].um.goal.patience, turns=turns)
        OUT.write(json.dumps(outcome) + "\n")


if __name__ == "__main__":
    timed = benchmark if POLICY == "time-benchmark" else speed
    (timed if POLICY.startswith("time-") else record)()
