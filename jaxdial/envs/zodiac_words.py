"""The zodiac task's signs and sentences."""

from collections.abc import Mapping

# Each sign's other names, and its reading.
LORE = {
    "rat": ("mouse 鼠", "quick-witted and thrifty"),
    "ox": ("cow bull buffalo 牛", "patient and dependable"),
    "tiger": ("虎", "brave and restless"),
    "rabbit": ("hare bunny 兔", "gentle and tactful"),
    "dragon": ("龙 龍", "confident and ambitious"),
    "snake": ("serpent 蛇", "wise and private"),
    "horse": ("马 馬", "lively and independent"),
    "goat": ("sheep ram 羊", "calm and kind"),
    "monkey": ("猴", "clever and playful"),
    "rooster": ("chicken cockerel hen 鸡 雞", "observant and frank"),
    "dog": ("狗", "loyal and honest"),
    "pig": ("boar 猪 豬", "generous and easy-going"),
}
SIGNS = tuple(LORE)
_PLAIN = {
    "greet": "Hello! I give zodiac readings for couples.",
    "request_sign": "What is your zodiac sign?",
    "request_partner_sign": "And your partner's sign?",
    "close": "That is all. Goodbye!",
    "quit": "Of course, we can stop here.",
    "bye": "Goodbye!",
}


def sentence(action: str, signs: Mapping[str, str | None]) -> str:
    own, partner = signs.get("sign"), signs.get("partner_sign")
    if action == "analyse_one" and own:
        return f"The {own} is said to be {LORE[own][1]}."
    if action == "analyse_couple" and own and partner:
        return f"The {own} and the {partner} are said to {_match(own, partner)}."
    return _PLAIN.get(action, "I have no reading, since I lack a sign.")


def _match(own: str, partner: str) -> str:
    """By tradition, signs four years apart are allies, and opposite ones clash."""
    years = (SIGNS.index(own) - SIGNS.index(partner)) % len(SIGNS)
    return "clash" if years == 6 else "get along" if years % 4 else "be a fine match"
