import pickle
from pathlib import PurePath

import pytest

from jaxdial.envs.movie import data


def test_dict_order_is_cpython_2s():
    # Each order was printed by 64-bit CPython 2.7.18.
    assert data.dict_order(["b", "a", "c"]) == ["a", "c", "b"]
    assert data.dict_order([900, 4, 516, 12, 260, 77, 13, 37]) == [
        4,
        37,
        260,
        12,
        77,
        516,
        13,
        900,
    ]
    cities = "seattle,Seattle,bellevue,la,portland,detroit,miami,birmingham,são paulo"
    order = "Seattle,bellevue,la,miami,detroit,birmingham,são paulo,portland,seattle"
    assert data.dict_order(cities.split(",")) == order.split(",")


def test_only_plain_data_is_unpickled():
    assert data.unpickle(b"(dp1\nS'city'\np2\nS's\\xc3\\xa3o'\np3\ns.") == {"city": "são"}
    with pytest.raises(pickle.UnpicklingError, match="only plain data"):
        data.unpickle(pickle.dumps(PurePath("anywhere")))
