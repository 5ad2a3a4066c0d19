"""A typed line is heard as it was meant, or the system asks."""

import dataclasses
import functools
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial import downloads
from jaxdial.envs.slot_filling import nlu, synonyms
from jaxdial.envs.slot_filling.env import SlotFilling
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.speech import Act
from tests.chat import tables

CONTEXTS = {
    "hello": nlu.Context(Act("hello")),
    "food?": nlu.Context(Act("request", "food")),
    "thai?": nlu.Context(Act("confirm", {"food": "thai"})),
    "which?": nlu.Context(Act("select", [("food", "thai"), ("food", "greek")])),
    "terrace?": nlu.Context(Act("request", "terrace")),
    "offer": nlu.Context(Act("offer", {"name": "auv table", "food": "thai"}), "auv table", True),
    "more?": nlu.Context(Act("reqmore"), "auv table"),
}


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return functools.cache(lambda n: jd.make(n) if n == "restaurant" else tables.make(n, folder))


@pytest.fixture(scope="module")
def read(make):
    vocabulary = functools.cache(lambda name: synonyms.vocabulary(make(name).domain.ontology))
    return lambda name, line, after="hello": nlu.understand(vocabulary(name), line, CONTEXTS[after])


def chance(acts, slot, value):
    return sum(act.confidence for act in acts if (slot, value) in act.items)


def shown(result):
    acts = " | ".join(f"{a} {a.confidence:.2g}".removesuffix(" 1") for a in result.acts)
    return f"{acts} ask {result.question}".strip() if result.question else acts


UNWANTED = """
not {} | no {} please | anything but {} | everything except {} | I don't want to eat {} |
I can't stand {} | I'm not a fan of {} | I don't care for {} | {} is not for me | {}? no way |
I'm allergic to {} | I'm sick of {} | I loathe {} | I refuse to eat {} | {} is awful | {} stinks |
{} would be terrible | I had {} yesterday | something different from {} | the opposite of {} |
I wouldn't say no to {} | I don't think I want {} | I don't want, um, {} | skip {} | forget {} |
better than {} | at least {} | {} unless it rains | unless it's {} | only if there is no {} |
I've tried {}. I don't want it again | any kind but {} | I dnot want {} | 不要{} | {}以外 |
{} can wait | the last thing I want is {} | leave {} out | {} makes me sick | {}? ugh | zero {} |
I stopped eating {} | I doubt I want {} | none of that {} stuff | a step up from {} | pas de {} |
like {} but milder | {} as a backup | suppose I wanted {} | {} 👎 | ≠ {} | != {} | 排除{} |
my {} friend is coming | {}-free
"""


@pytest.mark.parametrize("after", ["hello", "food?", "offer"])
@pytest.mark.parametrize("item", [("food", "greek"), ("area", "north"), ("pricerange", "cheap")])
def test_no_unwanted_value_is_heard_with_confidence(read, item, after):
    for form in UNWANTED.split("|"):
        result = read("restaurants", line := form.strip().format(item[1]), after)
        assert chance(result.acts, *item) <= 0.5, line
        assert result.question or chance(result.acts, "pricerange", "expensive") == 1, line


FILLERS = "i want to be in the really ever think that zorp blick of would some with".split()  # noqa: SIM905


@given(
    st.sampled_from(["not", "don't", "never", "can't", "nothing", "without", "unless", "than"]),
    st.lists(st.lists(st.sampled_from(FILLERS), max_size=5), min_size=3, max_size=3),
    st.booleans(),
)
def test_a_negation_in_the_same_sentence_is_never_lost(read, word, fillers, is_first):
    first, second = (word, "greek") if is_first else ("greek", word)
    result = read("restaurants", " ".join([*fillers[0], first, *fillers[1], second, *fillers[2]]))
    assert chance(result.acts, "food", "greek") <= 0.5
    assert result.question


@pytest.mark.parametrize(
    ("after", "line", "expected"),
    [
        ("hello", "it shouldn't be expensive", "inform(pricerange=cheap)"),
        ("hello", "any food but thai", "ask request(food)"),
        ("hello", "any area but cheap", "inform(area=dontcare, pricerange=cheap)"),
        ("hello", "cheap but not in the north", "inform(pricerange=cheap) ask request(area)"),
        ("hello", "not thai, greek", "inform(food=greek)"),
        ("hello", "not thai, greek, polish", "ask request(food)"),
        ("hello", "I don't want thai I want greek", "inform(food=greek)"),
        ("hello", "I'd rather have greek than thai", "inform(food=greek)"),
        ("hello", "a romantic greek place for my birthday", "inform(food=greek)"),
        ("hello", "thai as long as it's cheap", "inform(food=thai, pricerange=cheap)"),
        ("hello", "Thai. If not, then greek", "inform(food=thai) 0.9 | inform(food=greek) 0.1"),
        ("hello", "if there is no thai how about greek", "inform(food=greek)"),
        ("hello", "I fancy thai", "inform(food=thai)"),
        ("hello", "we don't really fancy thai", "ask request(food)"),
        ("hello", "a nice fancy thai place", "inform(pricerange=expensive, food=thai)"),
        (
            "hello",
            "cheap or in the north",
            "inform(pricerange=cheap, area=north) 0.5 ask confirm(pricerange=cheap)",
        ),
        ("hello", "thai, actually greek", "inform(food=greek)"),
        ("hello", "ash restaraunt", "inform(name=ash restaurant) 0.75"),
        (
            "hello",
            "the address, number and area of a thai place",
            "request(address, phone, area, food=thai)",
        ),
        ("food?", "west", "inform(area=west)"),
        ("food?", "west indian", "inform(food=west indian)"),
        ("food?", "I have no particular preference", "inform(food=dontcare)"),
        ("food?", "I don't care what part of town", "inform(area=dontcare)"),
        ("food?", "did you find anything?", "ask request(food)"),
        ("offer", "is there any greek in that area?", "inform(food=greek)"),
        ("offer", "the address too please", "request(address)"),
        ("offer", "not the address, the phone", "request(phone)"),
        ("offer", "thanks for the number", "thankyou()"),
        ("offer", "what's the phone? thanks, bye", "request(phone)"),
        ("offer", "the thai was great, goodbye", "bye()"),
        ("more?", "no thanks, that's all I need", "bye()"),
        ("more?", "sorry, I have to go", "bye()"),
        ("offer", "before I say goodbye, is there another", "reqalts()"),
        ("offer", "don't you have anything else?", "reqalts()"),
        ("more?", "I don't want anything else", "ask reqmore()"),
        *(
            ("more?", line, "ask reqmore()")
            for line in ("not yet", "no, wait", "is there a bus stop", "don't say goodbye")
        ),
    ],
)
def test_plain_forms_are_understood(read, after, line, expected):
    assert shown(read("restaurants", line, after)) == expected


@pytest.mark.parametrize(
    ("after", "line", "expected"),
    [
        ("hello", "no terrace in the centre", "inform(terrace=no, area=centre)"),
        ("hello", "not without a terrace", "ask request(terrace)"),
        ("hello", "a terrace-free place", "ask request(terrace)"),
        ("hello", "with or without a terrace", "inform(terrace=dontcare)"),
        ("hello", "a terrace isn't a must", "inform(terrace=dontcare)"),
        ("hello", "terrace included", "inform(terrace=yes)"),
        ("hello", "a terrace is useless", "ask request(terrace)"),
        ("hello", "nothing too expensive", "ask request(pricerange)"),
        ("terrace?", "not really", "inform(terrace=no)"),
        ("terrace?", "I can't live without it", "ask request(terrace)"),
        ("terrace?", "only if it's sunny", "ask request(terrace)"),
        ("terrace?", "no cheap please", "ask confirm(pricerange=cheap)"),
    ],
)
def test_yes_and_no_are_not_guessed(read, after, line, expected):
    assert shown(read("restaurant", line, after)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "Orlow to Pellin",
        "to Pellin from Orlow",
        "Orlow-Pellin",
        "Orlow -> Pellin",
        "a ticket from Orlow to Pellin",
        "I'm leaving Orlow for Pellin",
        "it should arrive in Pellin and depart from Orlow",
        "destination Pellin, departure Orlow",
        "I'm in Orlow and need to get to Pellin",
        "从Orlow到Pellin",
    ],
)
def test_a_journey_keeps_its_direction(read, line):
    [act] = read("coaches", line).acts
    assert (dict(act.items), act.confidence) == ({"departure": "orlow", "destination": "pellin"}, 1)


@pytest.mark.parametrize(
    ("form", "holds"),
    [
        ("{} stars or more", int.__ge__),
        ("at least {} stars", int.__ge__),
        ("{}+ stars", int.__ge__),
        ("{} stars, minimum", int.__ge__),
        ("no fewer than {} stars", int.__ge__),
        ("stars >= {}", int.__ge__),
        ("more than {} stars", int.__gt__),
        ("under {} stars", int.__lt__),
        ("no more than {} stars", int.__le__),
        ("{} stars at the most", int.__le__),
        ("between 1 and {} stars", int.__le__),
        ("{}-9 stars", int.__ge__),
        ("stars => {}", int.__ge__),
        ("at least 1 star but under {} stars", int.__lt__),
        ("at most 5 and at least {} stars", int.__ge__),
    ],
)
def test_a_bound_gives_just_the_values_within_it(read, form, holds):
    for number in range(2, 7):
        result = read("guesthouses", form.format(number))
        within = {str(stars) for stars in range(2, 6) if holds(stars, number)}
        assert {dict(act.items)["stars"] for act in result.acts} == within
        assert result.question == (None if within else Act("request", "stars"))


@pytest.mark.parametrize(
    "line",
    [
        "from 3 stars", "3 stars up", "3 stars and more", "3 stars or worse", "3 < stars",
        "starting at 3 stars", "3 stars is the minimum", "my limit is 3 stars",
    ],
)  # fmt: skip
def test_a_bound_in_another_form_is_not_taken_for_the_number(read, line):
    assert shown(read("guesthouses", line)) == "inform(stars=3) 0.5 ask confirm(stars=3)"


@pytest.mark.parametrize("line", ["by friday", "from friday on", "to Pellin via Quarn"])
def test_a_bound_on_a_day_or_a_stop_on_the_way_leads_to_a_question(read, line):
    result = read("coaches", line)
    assert result.question
    assert sum(act.confidence for act in result.acts) <= 0.5


@pytest.mark.parametrize(
    "line", ["the opposite is true", "ok forget it", "less than ok", "is that right?"]
)
def test_a_qualified_yes_confirms_nothing(read, line):
    assert shown(read("restaurants", line, "thai?")) == "ask confirm(food=thai)"


def test_only_a_plain_line_chooses_or_restarts(read):
    assert shown(read("restaurants", "the second", "which?")) == "inform(food=greek)"
    for line in ("wait a second", "the first is awful"):
        assert shown(read("restaurants", line, "which?")) == "ask request(food)"
    assert read("restaurants", "can we start over?", "offer").restarts
    for line in ("no need to start over", "can I reset my password there"):
        assert not read("restaurants", line, "offer").restarts


def test_a_bound_that_cannot_be_searched_by_is_not_dropped_in_silence(read):
    result = read("guesthouses", "4 stars, price below 100")
    assert (shown(result), result.remark) == (
        "request(price, stars=4)",
        "I cannot search by price.",
    )
    assert shown(read("guesthouses", "nothing under 4 stars")) == "ask request(stars)"


def own(constraint, values, cells=None, lists=()):
    rows = tuple((f"inn {n}", cell) for n, cell in enumerate(cells or values))
    listed = (("name", tuple(row[0] for row in rows)), (constraint, values))
    return Ontology("inn", ("name", constraint), rows, listed, (constraint,), lists=lists)


@pytest.mark.parametrize(
    ("values", "line", "expected"),
    [
        (("05:00 to 09:30", "10:00 to 17:30"), "at 5:15 pm", "10:00 to 17:30"),
        (("05:00 to 09:30", "10:00 to 17:30"), "before 9:45", "05:00 to 09:30"),
        (("$5 to $19.99", "$20 to $80"), "over 20 dollars", "$20 to $80"),
        (("100 Mb", "100 MB"), "100 MB please", "100 MB"),
    ],
)
def test_times_money_and_units(values, line, expected):
    result = nlu.understand(synonyms.vocabulary(own("size", values)), line, CONTEXTS["hello"])
    assert [act.items for act in result.acts] == [(("size", expected),)]


def test_a_slip_is_corrected_among_very_many_like_names():
    names = ["".join(("hotel ", *word, "on")) for word in itertools.product("bdgklmpt", repeat=4)]
    ontology = dataclasses.replace(
        own("size", ("big",)), listed=(("name", tuple(names)), ("size", ("big",)))
    )
    result = nlu.understand(synonyms.vocabulary(ontology), "hotel tbdgoon", CONTEXTS["hello"])
    assert shown(result) == "inform(name=hotel tbdgon) 0.75"


def talk(env, lines):
    agent = jd.Agent(env, jd.rule_policy(env))
    return agent, [agent.respond(line.strip()) for line in lines.split("|")][-1]


@pytest.mark.medium
@pytest.mark.parametrize(
    ("table", "lines", "beliefs", "kind"),
    [
        ("restaurants", "nothing too expensive", "cheap", "request"),
        ("restaurants", "anywhere but the north", "", "request"),
        ("restaurants", "I don't want to be in the north", "", "request"),
        ("coaches", "a coach from Orlow to Pellin please", "orlow, pellin", "request"),
        ("restaurants", "something cheap | greek, over in the west", "greek, west, cheap", "offer"),
        ("restaurants", "find me a restaurant up north", "north", "request"),
        (
            "restaurants",
            "cheap thai in the north | thanks | ok | you never told me how to get there",
            "thai, north, cheap",
            "offer",
        ),
        (
            "restaurants",
            "cheap thai in the north | got the address, thanks. goodbye",
            "thai, north, cheap",
            "bye",
        ),
        (
            "restaurants",
            "something cheap | I do not have a preference about that",
            "dontcare, cheap",
            "request",
        ),
        ("restaurants", "thai if you have it, otherwise greek", "thai", "request"),
        (
            "restaurants",
            "cheap thai in the north | are there any greek locations",
            "greek, north, cheap",
            "offer",
        ),
        ("guesthouses", "4 stars or more", "4", "select"),
        ("teahouses", "价格45-70元的", "50 to 75", "confirm"),
    ],
)
def test_dialogues(make, table, lines, beliefs, kind):
    agent, turn = talk(make(table), lines)
    assert ", ".join(value for value, _ in agent.beliefs.values()) == beliefs
    assert (turn.act.kind, agent.is_over) == (kind, kind == "bye")


@pytest.mark.medium
@pytest.mark.parametrize(
    ("lines", "phone"),
    [
        ("get me the phone number for a cheap thai place in the north", "555-0300"),
        ("I need the phone of a greek place | north | expensive", "555-0321"),
        ("phone? | cheap thai in the north", "555-0300"),
        ("cheap thai in the north | what is the number of a greek one?", "555-0309"),
    ],
)
def test_a_question_is_answered_with_the_offer_that_it_is_about(make, lines, phone):
    agent, turn = talk(make("restaurants"), lines)
    assert f"the phone is {phone}" in turn.text
    assert dict(agent.respond("polish").act.items)["food"] == "polish"
    assert "phone" not in agent.turns[-1].text


@pytest.mark.medium
def test_a_yes_answers_the_agents_own_question_and_not_the_policys(make):
    agent, turn = talk(make("restaurants"), "polsh | I can't stand the south")
    assert (turn.act, turn.action) == (Act("confirm", {"area": "south"}), None)
    agent.respond(Act("affirm"))
    assert agent.beliefs == {"food": ("polish", 0.75), "area": ("south", 1)}


@pytest.mark.medium
def test_a_bare_yes_means_the_tables_own_word_for_it():
    env = SlotFilling.of(own("parking", ("non", "oui")), "inns")
    for answer, value in ((Act("affirm"), "oui"), (Act("negate"), "non"), ("yes", "oui")):
        agent, _ = talk(env, "hello")
        agent.respond(answer)
        assert agent.beliefs == {"parking": (value, 1)}


@pytest.mark.medium
def test_an_offer_tells_a_whole_list_and_two_of_its_values_lead_to_a_choice():
    cells, lists = ("greek", "thai, vegan", "thai"), (("food", ", "),)
    env = SlotFilling.of(own("food", ("greek", "thai", "vegan"), cells, lists), "inns")
    agent, turn = talk(env, "thai and vegan")
    assert turn.act == Act("select", [("food", "thai"), ("food", "vegan")])
    assert agent.reply("the second") == "How about inn 1? The food is thai, vegan."


@pytest.mark.medium
def test_peoples_turns_in_woz(needs_data):
    needs_data("pydial")
    needs_data("woz")
    env, spelling = jd.make("pydial/CR/1"), {"price range": "pricerange", "address": "addr"}
    agent, goals, requests = jd.Agent(env, jd.rule_policy(env)), [], []
    for dialogue in json.loads(downloads.read("woz", "woz_train_en.json")):
        agent.reset()
        heard, wanted = {}, {}
        for turn in dialogue["dialogue"]:
            if agent.is_over:
                agent.reset()
            act = (agent.respond(turn["transcript"]).heard or [Act("null")])[0]
            labels = [[spelling.get(word, word) for word in pair] for pair in turn["turn_label"]]
            heard |= {slot: value for slot, value in act.items if value and slot != "name"}
            wanted |= {slot: value for slot, value in labels if slot != "request"}
            goals.append(heard == wanted)
            asked = {slot for kind, slot in labels if kind == "request"}
            requests.append({slot for slot, value in act.items if not value} == asked)
    assert sum(goals) > 0.88 * len(goals)
    assert sum(requests) > 0.965 * len(requests)


def test_zodiac_takes_no_sign_that_is_denied():
    live = jd.make("zodiac").live()
    live.recall(1, asked := Act("request_sign"))
    for line in ("I'm no dog", "I am not really much of a dog", "dog is not my sign"):
        assert live.understand(line, asked).acts == (Act("null"),)
    assert live.understand("no, a dog", asked).acts == (Act("inform", {"sign": "dog"}),)
