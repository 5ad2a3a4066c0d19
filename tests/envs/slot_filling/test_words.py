"""Plain words to acts, and acts to sentences. Nothing here compiles."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.chat import polarity
from jaxdial.envs.slot_filling import act_text, live, nlu, synonyms
from jaxdial.envs.slot_filling.nlu import Context
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.speech import Act, checked_hypotheses
from jaxdial.tables import builtin


def table(entity, names, **constraints):
    rows = tuple(
        (name, *(values[row % len(values)] for values in constraints.values()), f"0{row}")
        for row, name in enumerate(names)
    )
    listed = (("name", tuple(names)), *constraints.items())
    return Ontology(entity, ("name", *constraints, "phone"), rows, listed, tuple(constraints))


DOMAINS = {
    "restaurant": builtin.restaurant(),
    "hotel": table(
        "hotel",
        ("hôtel d'été", "ask", "ibis (north)", "ibis (south)", "st. mary's inn"),
        town=("zürich", "são paulo", "côte", "cote", "new york", "york", "tromsø"),
        stars=("1", "2", "3", "4.5"),
        rooms=("1", "2", "3", "12"),
        has_parking=("no", "yes"),
        pets=("false", "true"),
        board=("none", "half", "full"),
        grade=("a", "a+", "b"),
        cost=("$", "$$", "$$$"),
        rate_range=("40 to 89.99", "90 to 1,200"),
    ),
    "chinese": table(
        "餐厅",
        ("全聚德", "海底捞"),
        区域=("海淀区", "朝阳区", "市中心"),
        菜系=("川菜", "粤菜", "火锅"),
        价格=("便宜", "中", "贵"),
        停车=("有", "无"),
    ),
    "flight": table("flight", ("x1", "x2"), **dict.fromkeys(("from", "to"), ("oslo", "rome"))),
}
HELLO = Context(Act("hello"))
PROPOSED = Context(Act("offer", {"name": "the blue fig", "food": "thai"}), "the blue fig", True)
ANSWERED = Context(Act("offer", {"name": "the blue fig", "phone": "1"}), "the blue fig")
CONFIRMING = Context(Act("confirm", {"food": "thai"}))
SELECTING = Context(Act("select", [("food", "thai"), ("food", "greek")]))


def asking(slot):
    return Context(Act("request", slot))


def read(ontology, line, context=HELLO):
    result = nlu.understand(synonyms.vocabulary(ontology), line, context)
    acts = (f"{act} {act.confidence:g}".removesuffix(" 1") for act in result.acts)
    is_lost = result.remark == nlu.NOT_UNDERSTOOD
    return "?" if is_lost else " | ".join(acts) or f"ask {result.question}"


@pytest.mark.parametrize(
    ("context", "line", "expected"),
    [
        (HELLO, "Hi! I'd like CHEAP Thai food, please.", "inform(pricerange=cheap, food=thai)"),
        (HELLO, "sea food in the old town", "inform(food=seafood, area=old town)"),
        (HELLO, "moderately priced, city center", "inform(pricerange=moderate, area=centre)"),
        (HELLO, "something inexpensive", "inform(pricerange=cheap)"),
        (HELLO, "not too expensive", "inform(pricerange=cheap)"),
        (HELLO, "any part of town with a terrace", "inform(area=dontcare, terrace=yes)"),
        (HELLO, "I don't care about area or price", "inform(area=dontcare, pricerange=dontcare)"),
        (HELLO, "greek, no terrace", "inform(food=greek, terrace=no)"),
        (HELLO, "I don\u2019t want a terrace", "inform(terrace=no)"),
        (HELLO, "terrace: no", "inform(terrace=no)"),
        (HELLO, "do you have anything with outdoor seating?", "inform(terrace=yes)"),
        (HELLO, "thai, no wait, indian", "inform(food=indian)"),
        (HELLO, "indian rather than thai", "inform(food=indian)"),
        (HELLO, "thai or greek", "inform(food=thai) 0.5 | inform(food=greek) 0.5"),
        (HELLO, "anything but thai or greek", "ask request(food)"),
        (HELLO, "no seafood", "ask request(food)"),
        (HELLO, "cheap but not thai", "inform(pricerange=cheap)"),
        (HELLO, "itallian", "inform(food=italian) 0.75"),
        (
            HELLO,
            "cheap japanees",
            "inform(pricerange=cheap, food=japanese) 0.75 | inform(pricerange=cheap) 0.25",
        ),
        (HELLO, "what's the phone number of The Blue Fig?", "request(phone, name=the blue fig)"),
        (HELLO, "does the blue fig have a terrace", "request(terrace, name=the blue fig)"),
        (HELLO, "what kinds of food do you have?", "ask request(food)"),
        (HELLO, "I am looking for a restaurant", "hello()"),
        (HELLO, "that would be worth a try", "?"),
        (HELLO, "", "ask hello()"),
        (asking("area"), "doesn't matter", "inform(area=dontcare)"),
        (asking("area"), "anywhere", "inform(area=dontcare)"),
        (asking("area"), "any thai place", "inform(food=thai)"),
        (asking("area"), "I don't mind, but cheap", "inform(area=dontcare, pricerange=cheap)"),
        (asking("area"), "on the moon", "?"),
        (asking("terrace"), "yes please, and cheap", "inform(pricerange=cheap, terrace=yes)"),
        (asking("terrace"), "no thanks", "inform(terrace=no)"),
        (CONFIRMING, "yeah", "affirm(food=thai)"),
        (CONFIRMING, "no indian", "inform(food=indian)"),
        (CONFIRMING, "no, not thai, indian", "inform(food=indian)"),
        (CONFIRMING, "nope", "ask request(food)"),
        (CONFIRMING, "that's not right", "ask request(food)"),
        (Context(Act("confirm", {"terrace": "yes"})), "no", "inform(terrace=no)"),
        (SELECTING, "the second one", "inform(food=greek)"),
        (SELECTING, "either", "inform(food=dontcare)"),
        (PROPOSED, "adress and phone no?", "request(address, phone)"),
        (PROPOSED, "where is it and when does it open", "request(address, hours)"),
        (PROPOSED, "Is it cheap?", "request(pricerange)"),
        (PROPOSED, "how expensive is it", "request(pricerange)"),
        (PROPOSED, "is there a terrace?", "request(terrace)"),
        (PROPOSED, "is there one with a terrace?", "inform(terrace=yes)"),
        (PROPOSED, "how about indian?", "inform(food=indian)"),
        (PROPOSED, "anything else?", "reqalts()"),
        (PROPOSED, "another one, but cheaper", "reqalts(pricerange=cheap)"),
        (PROPOSED, "not the blue fig", "reqalts()"),
        (PROPOSED, "a different area", "ask request(area)"),
        (PROPOSED, "no", "reqalts()"),
        (PROPOSED, "sounds good", "ack()"),
        (ANSWERED, "thanks!", "thankyou()"),
        (ANSWERED, "thank you, good bye", "bye()"),
        (Context(Act("reqmore"), "the blue fig"), "no", "bye()"),
        (
            Context(PROPOSED.asked, "the blue fig", named="the quiet otter"),
            "phone?",
            "request(phone, name=the blue fig)",
        ),
    ],
)
def test_restaurant_lines(context, line, expected):
    assert read(DOMAINS["restaurant"], line, context) == expected


@pytest.mark.parametrize(
    ("domain", "context", "line", "expected"),
    [
        ("hotel", HELLO, "ZURICH", "inform(town=zürich)"),
        ("hotel", HELLO, "in sao-paulo", "inform(town=são paulo)"),
        ("hotel", HELLO, "tromso", "inform(town=tromsø)"),
        ("hotel", HELLO, "Co\u0302te", "inform(town=côte)"),
        ("hotel", HELLO, "cote", "inform(town=cote)"),
        ("hotel", HELLO, "new york", "inform(town=new york)"),
        ("hotel", HELLO, "three stars 2 rooms", "inform(stars=3, rooms=2)"),
        ("hotel", HELLO, "stars 3 rooms 2", "inform(stars=3, rooms=2)"),
        ("hotel", HELLO, "a 4,5-star hotel", "inform(stars=4.5)"),
        ("hotel", HELLO, "one star", "inform(stars=1)"),
        ("hotel", HELLO, "I want a nice one in york for 2 people", "inform(town=york)"),
        ("hotel", HELLO, "12 stars", "ask request(stars)"),
        ("hotel", HELLO, "more than 3 stars", "inform(stars=4.5)"),
        ("hotel", HELLO, "2", "inform(stars=2) 0.5 | inform(rooms=2) 0.5"),
        ("hotel", asking("rooms"), "two", "inform(rooms=2)"),
        ("hotel", asking("rooms"), "just one", "inform(rooms=1)"),
        ("hotel", asking("rooms"), "3 stars", "inform(stars=3)"),
        ("hotel", HELLO, "parking and no pets", "inform(has_parking=yes, pets=false)"),
        ("hotel", HELLO, "no parking or pets", "inform(has_parking=no, pets=false)"),
        ("hotel", asking("pets"), "yep", "inform(pets=true)"),
        ("hotel", asking("board"), "none", "inform(board=none)"),
        ("hotel", HELLO, "a grade A+ hotel", "inform(grade=a+)"),
        ("hotel", asking("cost"), "$$", "inform(cost=$$)"),
        ("hotel", asking("rate_range"), "around 75 euros", "inform(rate_range=40 to 89.99)"),
        ("hotel", HELLO, "hotel dete", "inform(name=hôtel d'été)"),
        ("hotel", HELLO, "st marys inn", "inform(name=st. mary's inn)"),
        ("hotel", HELLO, "can I ask for york", "inform(town=york)"),
        ("hotel", HELLO, "the one called Ask", "inform(name=ask)"),
        (
            "hotel",
            HELLO,
            "ibis",
            "inform(name=ibis (north)) 0.475 | inform(name=ibis (south)) 0.475",
        ),
        ("chinese", HELLO, "我想找市中心便宜的川菜", "inform(区域=市中心, 价格=便宜, 菜系=川菜)"),
        ("chinese", HELLO, "不要川菜\uff0c要火锅", "inform(菜系=火锅)"),
        ("chinese", asking("区域"), "海淀", "inform(区域=海淀区) 0.9"),
        ("chinese", asking("区域"), "随便", "inform(区域=dontcare)"),
        ("chinese", asking("停车"), "不要", "inform(停车=无)"),
        ("chinese", asking("停车"), "有", "inform(停车=有)"),
        ("chinese", HELLO, "全聚德的电话是多少", "request(phone, name=全聚德)"),
        ("flight", HELLO, "from Rome to Oslo", "inform(from=rome, to=oslo)"),
        ("flight", HELLO, "I want to fly to oslo from rome", "inform(to=oslo, from=rome)"),
    ],
)
def test_lines_about_unusual_tables(domain, context, line, expected):
    assert read(DOMAINS[domain], line, context) == expected


@pytest.mark.parametrize("name", ["CR", "SFR", "LAP", *DOMAINS])
def test_every_value_is_understood_as_an_answer_and_every_name_unprompted(name, needs_data):
    if name not in DOMAINS:
        needs_data("pydial")
    ontology = DOMAINS.get(name) or builtin.pydial(name)
    for slot in ontology.constraints:
        values = synonyms.values_of(ontology, slot)
        words = {value: "yes" if yes else "no" for yes, value in polarity.answers(values).items()}
        for value in values:
            line = words.get(value, value.title())
            assert read(ontology, line, asking(slot)) == f"inform({slot}={value})"
    for value in synonyms.values_of(ontology, ontology.name):
        lead = "the one called" if value in ("ask", "so", "nopa") else "Tell me about"
        assert f"name={value})" in read(ontology, f"{lead} {value.upper()}.")


WORDS = "no not any yes or but other one 2 a thai stars parking pets food phone is it ask york , ?"


@given(
    st.sampled_from(["restaurant", "hotel", "chinese"]),
    st.lists(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4), max_size=9)),
    st.data(),
)
def test_any_line_gives_acts_that_the_tracker_takes(name, lines, data):
    ontology = DOMAINS[name]
    slot = data.draw(st.sampled_from(ontology.constraints))
    pairs = [(slot, value) for value in (*synonyms.values_of(ontology, slot)[:1], "dontcare")]
    offered = ontology.rows[0][0]
    acts = (Act("request", slot), Act("confirm", pairs[:1]), Act("select", pairs), Act("reqmore"))
    for line in lines:
        for act in acts:
            context = Context(act, offered)
            result = nlu.understand(synonyms.vocabulary(ontology), " ".join(line), context)
            act_text.Codes(ontology).hypotheses(checked_hypotheses(result.acts))
            assert result.acts or live.sentence(ontology, result.question, False)


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (Act("request", "has_parking"), "Do you want one with parking?"),
        (Act("request", "board"), "Which board would you like: none, half or full?"),
        (Act("confirm", {"pets": "false"}), "You want one without pets, is that right?"),
        (
            Act("offer", {"name": "ask", "pets": "true", "phone": "not available"}),
            "How about ask? It comes with pets and the phone is not on record.",
        ),
        (
            Act("no_match", {"town": "york", "stars": "2"}),
            "Sorry, I know of no hotel with town york and stars 2.",
        ),
    ],
)
def test_sentences(act, text):
    assert live.sentence(DOMAINS["hotel"], act, is_proposal=True) == text


def test_acts_may_spell_a_value_otherwise_but_not_invent_one():
    codes = act_text.Codes(DOMAINS["hotel"])
    loose = Act("inform", {"Town": "Zurich", "stars": 3.0, "has_parking": True})
    exact = Act("inform", {"town": "zürich", "stars": "3", "has_parking": "yes"})
    assert (codes.hypotheses([loose])[0].items == codes.hypotheses([exact])[0].items).all()
    for act, message in (
        (Act("inform", {"town": "yorks"}), "unknown town 'yorks'; the nearest is 'york'"),
        (Act("inform", {"twon": "york"}), "the nearest is 'town'"),
        (Act("inform", {"phone": "01"}), "not searched by"),
        (Act("infrom"), "the nearest is 'inform'"),
    ):
        with pytest.raises(jd.UsageError, match=message):
            codes.hypotheses([act])
