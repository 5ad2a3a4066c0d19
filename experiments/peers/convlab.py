"""Drives your own checkout of ConvLab-2. Needs NumPy, fuzzywuzzy and python-Levenshtein.

    python convlab.py CHECKOUT replay|outcomes|goals|speed

Each command reads JSON from standard input, and prints JSON.
"""

import collections
import contextlib
import copy
import functools
import json
import logging
import os
import random
import sys
import tempfile
import time
from unittest import mock

import numpy as np

CHECKOUT = os.path.abspath(sys.argv[1])
sys.path.insert(0, CHECKOUT)
sys.dont_write_bytecode = True
sys.modules["torch"] = mock.MagicMock()  # It is imported only to pick a device.
sample = random.sample  # From Python 3.11 on, this refuses a dictionary's keys.
random.sample = lambda population, count: sample(list(population), count)

from convlab2.dialog_agent import PipelineAgent
from convlab2.dialog_agent.env import Environment
from convlab2.dst.rule.multiwoz import RuleDST, dst
from convlab2.evaluator.multiwoz_eval import MultiWozEvaluator
from convlab2.policy.rule.multiwoz import RulePolicy
from convlab2.policy.rule.multiwoz.policy_agenda_multiwoz import Agenda, UserPolicyAgendaMultiWoz
from convlab2.policy.vector.vector_multiwoz import MultiWozVector
from convlab2.util.multiwoz.dbquery import Database
from convlab2.util.multiwoz.multiwoz_slot_trans import REF_USR_DA

DRAWS = 400  # of the user's reply, to find the recorded one among them


def seed(number):
    random.seed(number)
    np.random.seed(number)


def assemble():
    user = PipelineAgent(None, None, RulePolicy(character="usr"), None, "user")
    files = (os.path.join(CHECKOUT, f"data/multiwoz/{side}_da_voc.txt") for side in ("sys", "usr"))
    return Environment(None, user, None, RuleDST(), MultiWozEvaluator()), MultiWozVector(*files)


def memoise():
    """Caches the table lookups and the matching of strings, which changes no dialogue."""
    query, normalize, rows, values = Database.query, dst.normalize_value, {}, {}

    def cached_query(self, domain, constraints, soft_contraints=()):
        key = domain, tuple(map(tuple, constraints)), tuple(soft_contraints)
        if domain == "taxi" or key not in rows:
            rows[key] = query(self, domain, key[1], soft_contraints=key[2])
        return rows[key]

    def cached_value(value_set, *key):
        if key not in values:
            values[key] = normalize(value_set, *key)
        return values[key]

    Database.query, dst.normalize_value = cached_query, cached_value
    user = UserPolicyAgendaMultiWoz
    user._normalize_value = staticmethod(functools.cache(user._normalize_value))


def long_name(domain, slot):
    names = {short: long for long, short in REF_USR_DA[domain].items()}
    return names.get(slot, {"Price": "pricerange", "NotBook": slot}.get(slot, slot.lower()))


def item(domain, slot, value):
    return {"diaact": f"{domain.lower()}-inform", "slot": long_name(domain, slot), "value": value}


def plain(value):
    return "the same" if "the same" in value or value.startswith("same area") else value


def unordered(acts):
    return sorted([*act[:3], plain(act[3])] for act in acts)


def goal_of(domains):
    goal = {"domain_ordering": [domain.lower() for domain in domains]}
    for domain, parts in domains.items():
        named = {k: {long_name(domain, s): v for s, v in part.items()} for k, part in parts.items()}
        goal[domain.lower()] = {k: part for k, part in named.items() if part or k == "info"}
    return goal


def seed_for_reply(user, acts, turn):
    """Seeds `random` so that the user gives the recorded reply and agenda, if any seed does."""
    expected = unordered(turn["user"]), [item(*each) for each in turn["agenda"]]
    for number in range(DRAWS):
        trial = copy.copy(user)
        trial.goal, trial.agenda = copy.deepcopy((user.goal, user.agenda))
        random.seed(number)
        said = unordered(trial.predict(copy.deepcopy(acts)))
        stack = [dict(i, value=plain(i["value"])) for i in trial.agenda._Agenda__stack[1:]]
        if said == expected[0] and (trial.is_terminated() or stack == expected[1]):
            random.seed(number)
            return True
    return False


def step(env, acts):
    """Also says whether the tracker held the goal's booking for each row that this turn booked."""
    booked, tracked = env.evaluator.booked, env.sys_dst.state["belief_state"]
    unknown = [
        domain
        for domain, wishes in env.evaluator.goal.items()
        if not booked[domain]
        and not wishes.get("book", {}).items() <= tracked[domain]["book"].items()
    ]
    return *env.step(acts), not any(booked[domain] for domain in unknown)


def replay(dialogues):
    """What each turn gives here, from the recorded goal, first agenda and actions."""
    memoise()
    (env, vector), replays = assemble(), []
    user, judge = env.usr.policy.policy, env.evaluator
    for dialogue in dialogues:
        user.goal_generator.get_user_goal = functools.partial(goal_of, dialogue["goal"])
        env.usr.init_session()
        env.sys_dst.init_session()
        judge.add_goal(user.get_goal())
        user.agenda._Agenda__stack[1:] = [item(*each) for each in dialogue["agenda"]]
        vector.cur_domain = None  # It would last from the dialogue before.
        turns, is_strict = [], True
        for turn in dialogue["turns"]:
            acts = vector.action_devectorize(turn["bits"]) if "bits" in turn else turn["system"]
            env.sys_dst.state["system_action"] = acts
            is_alike = seed_for_reply(user, acts, turn)
            state, reward, done, is_careful = step(env, acts)
            is_strict &= is_careful
            shares = (judge.book_rate(), *judge.inform_F1())
            scores = [judge.task_success(), judge.task_success() and is_strict]
            scores += [user.goal.task_complete(), user.get_reward(), reward, done]
            turns.append(
                {
                    "reply_is_alike": is_alike,
                    "system": acts,
                    "obs": np.flatnonzero(vector.state_vectorize(state)).tolist(),
                    "scores": [float(x or 0) for x in (*scores, *shares)],
                }
            )
            if done:
                break
        replays.append(turns)
    return replays


def probe(vector, tables):
    """A policy whose chance for each bit is linear in some features of the observation."""
    bias, weights, reads = (np.array(table, np.float32) for table in tables)

    def predict(state):
        features = vector.state_vectorize(state).astype(np.float32) @ reads >= 1
        bits = np.random.random(len(bias)) < bias + features @ weights
        state["system_action"] = vector.action_devectorize(bits.tolist())
        return state["system_action"]

    return predict


def watch(name, ending, endings):
    """Notes an `ending` whenever the agenda's method of this name hangs up."""
    handle = getattr(Agenda, name)

    def watched(*arguments):
        hangs_up = handle(*arguments)
        endings.extend([ending] * hangs_up)
        return hangs_up

    setattr(Agenda, name, watched)


def outcomes(given):
    """Counts for each dialogue of a probe, or else of the rule policy with its acts by name."""
    memoise()
    (env, vector), rows, endings = assemble(), [], []
    user, judge = env.usr.policy.policy, env.evaluator
    predict = probe(vector, given["probe"]) if given["probe"] else RulePolicy().predict
    watch("_handle_nooffer", 2, endings)
    watch("_handle_nobook", 3, endings)
    for _ in range(given["count"]):
        state, done, row, is_strict = env.reset(), False, collections.Counter(), True
        goal, said = copy.deepcopy(user.get_goal()), list(state["user_action"])
        while not done:
            acts = predict(state)
            state, reward, done, is_careful = step(env, acts)
            is_strict &= is_careful
            said += state["user_action"]
            row.update(turns=1, acts=len(acts), evaluator_reward=reward)
            row.update(user_reward=user.get_reward())
            if not given["probe"]:
                row.update(f"{domain}-{intent}-{slot}" for intent, domain, slot, _ in acts)
        success, complete = judge.task_success(), user.goal.task_complete()
        booked, (precision, recall, f1) = judge.book_rate(), judge.inform_F1()
        parts = [part for parts in goal.values() for part in parts]
        row = {
            **row,
            "success": success,
            "strict_success": success and is_strict,
            "complete": complete,
            "ending": 1 if complete else endings.pop() if endings else 4 + (row["turns"] < 20),
            "has_booking": booked is not None,
            "book_score": booked,
            "has_request": recall is not None,
            "precision_score": precision,
            "recall_score": recall,
            "f1_score": f1,
            "user_acts": len(said),
            "user_request": sum(act[0] == "Request" for act in said),
            "user_dontcare": sum(act[3] == "dontcare" for act in said),
            "user_notbook": sum(act[2] == "NotBook" for act in said),
            "user_choice": sum(act[2] == "Choice" for act in said),
            "same_phrase": sum(plain(act[3]) == "the same" for act in said),
            **{f"goal_{domain}": 1 for domain in goal},
            "goal_domains": len(goal),
            "goal_constraints": sum(len(parts["info"]) for parts in goal.values()),
            "goal_requests": sum(len(parts.get("reqt", ())) for parts in goal.values()),
            "goal_bookings": parts.count("book"),
            "goal_first_choice_fails": "fail_info" in parts,
        }
        rows.append({name: float(value or 0) for name, value in row.items()})
    return rows


def goals(count):
    """For each of `count` goals, all that it says as words such as "Hotel info Area east"."""
    memoise()
    generator, rows = assemble()[0].usr.policy.policy.goal_generator, []
    for _ in range(count):
        goal = generator.get_user_goal()
        words = [" ".join(goal.pop("domain_ordering")).title()]
        for domain, parts in ((name.title(), parts) for name, parts in goal.items()):
            for part, slots in parts.items():
                pairs = dict.fromkeys(slots, "?") if part == "reqt" else slots
                words += [f"{domain} {part} {REF_USR_DA[domain][s]} {v}" for s, v in pairs.items()]
        rows.append(words)
    return rows


def speed(given):
    """Turns per CPU second in three repeats, of a probe with the vectoriser and evaluator."""
    if given["memoised"]:
        memoise()
    env, vector = assemble()
    predict, rates = probe(vector, given["probe"]), []
    for _ in range(3 + given["memoised"]):
        seed(0)  # The same dialogues each time, so that the first repeat fills the caches.
        began, turns = time.process_time(), 0
        for _ in range(given["count"]):
            state, done = env.reset(), False
            while not done:
                state, _, done = env.step(predict(state))
                turns += 1
        rates.append(turns / (time.process_time() - began))
    return rates[-3:]


logging.disable()
seed(0)
command = {"replay": replay, "outcomes": outcomes, "goals": goals, "speed": speed}[sys.argv[2]]
# The tracker writes logs into the working folder, and the goal generator prints.
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    with contextlib.redirect_stdout(sys.stderr):
        answer = command(json.load(sys.stdin))
    json.dump(answer, sys.stdout)
