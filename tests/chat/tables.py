"""Invented tables to chat about."""

import itertools
import string

import jaxdial as jd


def _restaurants():
    yield "name,food,area,pricerange,address,phone"
    foods, areas = ("thai", "greek", "west indian", "polish"), ("north", "west", "south")
    for n, letter in enumerate(string.ascii_uppercase[:24]):
        name = "Ash Restaurant" if n == 7 else f"{letter}uv Table"
        price = "cheap" if n < 12 else "expensive"
        yield f"{name},{foods[n % 4]},{areas[n % 3]},{price},{n + 1} Mill Row,555-03{n:02}"


def _coaches():
    yield "coach,departure,destination,day,phone"
    routes = itertools.permutations(("Orlow", "Pellin", "Quarn"), 2)
    for n, (route, day) in enumerate(itertools.product(routes, ("monday", "friday"))):
        yield f"C{n + 10},{','.join(route)},{day},555-04{n:02}"


def _guesthouses():
    yield "name,district,view,stars,price,website"
    for n, letter in enumerate(string.ascii_uppercase[:24]):
        district = ("old town", "garden quarter", "docks")[n % 3]
        view = ("garden", "river")[n // 3 % 2]
        yield f"{letter}uv Lodge,{district},{view},{2 + n // 6},{40 + 7 * n},{letter}.example"


def _teahouses():
    yield "名称,评分,价格,电话"
    for n, (second, first) in enumerate(itertools.product("风雨云月溪山", "松竹梅兰")):
        yield f"{first}{second}茶馆,{('3.5', '4', '4.5')[n % 3]},{20 + 5 * n},555-05{n:02}"


_TABLES = {
    "restaurants": _restaurants,
    "coaches": _coaches,
    "guesthouses": _guesthouses,
    "teahouses": _teahouses,
}


def make(name, folder):
    (path := folder / f"{name}.csv").write_text("\n".join(_TABLES[name]()), "utf-8")
    return jd.make(path)
