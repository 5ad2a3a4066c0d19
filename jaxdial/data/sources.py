"""Where real data comes from, and where it is kept. Only `download` touches the network."""

import dataclasses
import hashlib
import os
from pathlib import Path

import platformdirs

from jaxdial.errors import UsageError, unknown


@dataclasses.dataclass(frozen=True)
class Source:
    credit: str
    licence: str
    url: str  # of the folder that holds the files
    files: dict[str, str]  # name: SHA-256


SOURCES = {
    "movie": Source(
        credit="TC-Bot's movie-ticket data (Li et al. 2016, arXiv:1612.05688; "
        "Li et al. 2017, arXiv:1703.01008), from https://github.com/MiuLab/TC-Bot",
        licence="MIT, Copyright (c) 2017 MiuLab and Microsoft Research",
        url="https://raw.githubusercontent.com/MiuLab/TC-Bot/"
        "071a5a08dc85dc80adf51284d6f15f2b491098be/src/deep_dialog/data/",
        files={
            "dia_acts.txt": "9e20e76381ad6fdaeda16cb2022ac5d7a8c546c355635e5ce12ae3dc185d0bdc",
            "dicts.v3.p": "dcfb95aeb4bc29222720d4027e139765e874d89d413f1525138452433c1aa0a8",
            "movie_kb.1k.p": "caaca706bde2c4be0de4289e0429ebf395d9d86322db2f35477722d107c03c66",
            "slot_set.txt": "36b27ba2392b6a3fb3c6c22e400d7d1ac4187a6cd9294d42cbe7076e9fffe715",
            "user_goals_first_turn_template.part.movie.v1.p": (
                "cb8e4bf552f3be399c0d4aa2cefc954e45ea6da57555c1235fbc063f990eb091"
            ),
        },
    ),
    "pydial": Source(
        credit="The domains of the PyDial benchmark (Casanueva et al. 2017, arXiv:1711.11023), "
        "from https://github.com/paulaWesselmann/testing_pydial, a fork of PyDial",
        licence="Apache-2.0, Copyright 2015 - 2017 Cambridge University Engineering Department "
        "Dialogue Systems Group",
        url="https://raw.githubusercontent.com/paulaWesselmann/testing_pydial/"
        "3b08513f65fbdf92df5d2243649599ec0d694312/ontology/ontologies/",
        files={
            "CamRestaurants-rules.json": (
                "f38672c5425f5c54e713e476fa53ed560230bfbddd4ca909c03dcd782da76f66"
            ),
            "CamRestaurants-dbase.db": (
                "52a7508b3d2f5c50104da66a228a18b1a1f9b2a542a59c461e82838ee597a777"
            ),
            "SFRestaurants-rules.json": (
                "ff6faf0ecffcbc5c2fb0baaa8dece19ae60cbcdd039c712b40ed5ad801c0d1b5"
            ),
            "SFRestaurants-dbase.db": (
                "a3fcad362801a19c03d06cff9378a7d6f9e2e19046bf775dd8276f341b470b0d"
            ),
            "Laptops11-rules.json": (
                "ffaf9f508504b4306a731ada7c2047ce21a15393eedc829a1b5661f24dfa716d"
            ),
            "Laptops11-dbase.db": (
                "ffb3dd676b06176d0255c337e3cd0cc70536769bbbac3454a42443e49d2d5f06"
            ),
        },
    ),
}


def source(name: str) -> Source:
    if name not in SOURCES:
        raise unknown("data set", name, SOURCES)
    return SOURCES[name]


def folder(name: str) -> Path:
    """`$JAXDIAL_DATA/name`, or that name in the user's cache folder."""
    root = os.environ.get("JAXDIAL_DATA") or platformdirs.user_cache_dir("jaxdial")
    return Path(root).expanduser() / name


def is_present(name: str) -> bool:
    return all((folder(name) / file).is_file() for file in source(name).files)


def read(name: str, file: str) -> bytes:
    """The published bytes of a file. Any other content would be another benchmark."""
    path, remedy = folder(name) / file, f"run `jaxdial download {name}`"
    if not path.is_file():
        raise UsageError(f"{path} is missing; {remedy}, or set JAXDIAL_DATA")
    content = path.read_bytes()
    unix = content.replace(b"\r\n", b"\n")  # Git rewrites the line ends of a checkout.
    for form in (content, unix, unix.replace(b"\n", b"\r\n")):
        if hashlib.sha256(form).hexdigest() == source(name).files[file]:
            return form
    raise UsageError(f"{path} differs from the published file; move it away and {remedy}")


def download(name: str) -> Path:
    """Fetches the files that are missing, and checks them all against their SHA-256 sums."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    for file, checksum in source(name).files.items():
        # A file that is already there may be the user's own edit, so it is never replaced.
        if not (folder(name) / file).exists():
            url = source(name).url + file
            try:
                pooch.retrieve(url, f"sha256:{checksum}", fname=file, path=folder(name))
            except (OSError, ValueError) as error:
                raise UsageError(f"could not download {url}: {error}".splitlines()[0]) from error
        read(name, file)
    return folder(name)
