"""Where real data comes from, and where it is kept. Only `download` touches the network."""

import contextlib
import dataclasses
import gzip
import hashlib
import io
import os
import pickle
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from jaxdial.errors import UsageError, unknown


@dataclasses.dataclass(frozen=True)
class Source:
    credit: str
    licence: str
    url: str  # of the folder that holds the files
    files: dict[str, str]  # name: SHA-256, of the unpacked content for a name in .gz
    # Files that are not published but made here, from the openings of these files' lines.
    openings: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)


OPENING = 32  # characters
_TIMEOUT = 30  # seconds of silence from a server
_SHARDS = [f"news.en.heldout-{number:05}-of-00050" for number in range(50)]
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
    "multiwoz": Source(
        credit="MultiWOZ 2.1 (Budzianowski et al. 2018, arXiv:1810.00278; Eric et al. 2020), with "
        "ConvLab-2's user acts and goal model (Zhu et al. 2020, arXiv:2002.04793), from "
        "https://github.com/thu-coai/ConvLab-2",
        licence="CC BY 4.0 for MultiWOZ; Apache-2.0 for ConvLab-2's own files",
        url="https://raw.githubusercontent.com/thu-coai/ConvLab-2/"
        "b014b81fcb1ff74f54681917eee39c14c87af3e5/data/multiwoz/",
        files={
            "db/attraction_db.json": (
                "ac2486936c373917fd9ed1aa46d0e63f7dc6fae4667c80e62b643ac6051e9848"
            ),
            "db/hospital_db.json": (
                "6b1c867e54fa1ca92b58036945819168ec4ac981da28a09d9dec0ed9d6185937"
            ),
            "db/hotel_db.json": (
                "972bbd65beada7c64f0b87322c694fd9173b46cf8e61ca3bbe951717ac1d1662"
            ),
            "db/police_db.json": (
                "5282b151240e9e31682172c806722ee117da9e7a9fe701b00b77b98ae118bf6f"
            ),
            "db/restaurant_db.json": (
                "7864b4e36027af0907d6afe9ed962fecd6c6966cd626b8ae9341708a04ea201a"
            ),
            "db/taxi_db.json": ("4305d9410d8674313ea1e227c3f9bfa5f15ff0bb2a4976d9ab8d656aa558ee23"),
            "db/train_db.json": (
                "4818e735bae20690f6d0d06bb2ae8eec1981c0b680258a970dc01c9073f3fec9"
            ),
            "goal/new_goal_model.pkl": (
                "ae8c398bcff6864a2d28c93e30a9cb17a84b6f4ef9f4c9dd101d1fd89e170fa2"
            ),
            "sys_da_voc.txt": "a0b76da8a191fec890dd946ff9e312a067b423e5d73a12755e9e9363208294dc",
            "usr_da_voc.txt": "8081b096974dcfcd9bd131336178e579f685c36dc076017e2c7c0a7c92ebd4a7",
            "val.json.zip": "25ddfd4d0b01304012b54e2d98caa038c91d95295c4b519cc721b9b616f506dc",
            "test.json.zip": "438deb6ff5402cef5ff29cc0d5a10db818c1e9142727c1d631e71b563c66a5b4",
        },
    ),
    "dealornodeal": Source(
        credit="The Deal or No Deal corpus (Lewis et al. 2017, arXiv:1706.05125), collected from "
        "crowd workers, from https://github.com/facebookresearch/end-to-end-negotiator",
        licence="CC BY-NC 4.0 (non-commercial use only), Copyright 2017-present, Facebook, Inc.",
        url="https://raw.githubusercontent.com/facebookresearch/end-to-end-negotiator/"
        "bbb93bbf00f69fced75d5c0d22e855bda07c9b78/src/data/negotiate/",
        files={
            "train.txt": "aa278f06765463a5767055e1a544d922b39a9bb78f586f85513bf99f74aa2300",
            "val.txt": "5ad7df00b8bc4b1fff565cb4dc38b23afc7874c496b0ed2e1c58c232326ff996",
            "test.txt": "37be3150bf656195b61a7547b45cf307acce929f2a8140036890a561c3597c83",
            "selfplay.txt": "05b7d66c309617f0f1a5562ab8c1d2de933e712a4c8419fd924f4a2c899ab3aa",
        },
    ),
    "lm1b": Source(
        credit="Held-out shards of the One Billion Word Benchmark (Chelba et al. 2013, "
        "arXiv:1312.3005), from a copy in https://github.com/kartikgo/OpenNMT-py",
        licence="Apache-2.0 for the makers' scripts; the news text has no stated licence, so "
        "treat it as data for research",
        url="https://raw.githubusercontent.com/kartikgo/OpenNMT-py/"
        "adc4c00447c83f8890420bb7375f57ea4450beae/"
        "1-billion-word-language-modeling-benchmark-r13output/"
        "heldout-monolingual.tokenized.shuffled/",
        files={
            _SHARDS[0]: "265dccd51762253e20425c21ff6ddf09e6da2e11a365da399b0390eebb2d52c8",
            _SHARDS[1]: "d764efd9033f8df598e9ca3d5a5cb903b4aa33d4a016f59cc140cd63b890b6f7",
            "train.first32.txt.gz": (
                "746ab3538c88c8da85badd1f34ea3586b3e934faa4f1d2abb03e67253bc03929"
            ),
        },
        openings={"train.first32.txt.gz": _SHARDS[2:]},
    ),
    "multi30k": Source(
        credit="Multi30k (Elliott et al. 2016, ACL Anthology W16-3210), with English from "
        "Flickr30K, from https://github.com/multi30k/dataset",
        licence="non-commercial research and education only",
        url="https://raw.githubusercontent.com/multi30k/dataset/"
        "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/",
        files={
            "train.lc.norm.tok.de": (
                "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505"
            ),
            "train.lc.norm.tok.en": (
                "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119"
            ),
            "val.lc.norm.tok.de": (
                "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00"
            ),
            "val.lc.norm.tok.en": (
                "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec"
            ),
            "test_2016_flickr.lc.norm.tok.de": (
                "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4"
            ),
            "test_2016_flickr.lc.norm.tok.en": (
                "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2"
            ),
        },
    ),
    "woz": Source(
        credit="WOZ 2.0 (Wen et al. 2017, arXiv:1604.04562; Mrkšić et al. 2017, arXiv:1606.03777), "
        "without its test split, from https://github.com/nmrksic/neural-belief-tracker",
        licence="Apache-2.0",
        url="https://raw.githubusercontent.com/nmrksic/neural-belief-tracker/"
        "63b5933d867fd9dacc2bfadcc5f6be3a3ef8ee77/data/woz/",
        files={
            "woz_train_en.json": "7cd9e971553e5f3e80bb0c93164bf4c619c7f49f45d636a0512474cdeb074485",
            "woz_validate_en.json": (
                "ae1ea9067fd05c0179d349f140b38de1b2db587d5bfcb4f99ef0d77474ab00ad"
            ),
        },
    ),
    "e2e": Source(
        credit="The E2E NLG Challenge data (Novikova et al. 2017, arXiv:1706.09254), from "
        "https://github.com/tuetschek/e2e-dataset",
        licence="CC BY-SA 4.0",
        url="https://raw.githubusercontent.com/tuetschek/e2e-dataset/"
        "ab0d967dd5729ce455ef14ba9ffafc456a335264/",
        files={
            "trainset.csv": ("f27d48df45815288ab15619d47a79028c300fbb7f42e373668aba0b98c1d57c6"),
            "devset.csv": ("fc26b78cdb849c80545f513b223d1e051138b43882eeb79e3eb153e689c864f9"),
            "testset_w_refs.csv": (
                "edc8db685e39bb9824d5bd70c18b1c9b0412d14b527aa960e2d1c8251ee15ccd"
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
    if file.endswith(".gz"):
        with contextlib.suppress(OSError, EOFError, zlib.error):  # The sum then tells.
            content = gzip.decompress(content)
    unix = content.replace(b"\r\n", b"\n")  # Git rewrites the line ends of a checkout.
    for form in (content, unix, unix.replace(b"\n", b"\r\n")):
        if hashlib.sha256(form).hexdigest() == source(name).files[file]:
            return form
    raise UsageError(f"{path} differs from the published file; move it away and {remedy}")


def unpickle(content: bytes, *containers: type) -> Any:
    """Dicts, lists, numbers, UTF-8 strings and these `containers`. Runs no code from the pickle."""
    allowed = {(kind.__module__, kind.__name__): kind for kind in containers}

    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            if (module, name) not in allowed:
                raise pickle.UnpicklingError(f"only plain data may be loaded, not {module}.{name}")
            return allowed[module, name]

    return PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()


def download(name: str) -> Path:
    """Fetches the files that are missing, and checks them all against their SHA-256 sums.

    What has arrived is kept, so after a failure the same call goes on where it stopped.
    """
    origin = source(name)
    for file, checksum in origin.files.items():
        # A file that is already there may be the user's own edit, so it is never replaced.
        path, url = folder(name) / file, origin.url + file
        if not path.exists() and file in origin.openings:
            _gather([origin.url + part for part in origin.openings[file]], checksum, path)
        elif not path.exists():
            content = _fetch(url)
            if hashlib.sha256(content).hexdigest() != checksum:
                raise UsageError(f"could not download {url}: its SHA256 is not as published")
            _keep(content, path)
        read(name, file)
    return folder(name)


def _fetch(url: str) -> bytes:
    import requests
    import urllib3

    # Waits of 0, 2, 4, ... seconds, or what Retry-After asks. Being offline fails sooner.
    statuses = (408, 429, *range(500, 600))
    retries = urllib3.Retry(
        7, connect=3, other=2, backoff_factor=1, status_forcelist=statuses, raise_on_status=False
    )
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retries))
            while True:
                response = session.get(url, stream=True, timeout=_TIMEOUT)
                response.raise_for_status()
                try:
                    return response.content
                except requests.RequestException as error:  # The adapter stops at the headers.
                    retries = retries.increment("GET", url, error=error.args[0])
                    retries.sleep()
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"could not download {url}: {cause}; try again to go on") from error


def _keep(content: bytes, path: Path) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)  # A temporary file's own mode would ignore the umask.
        draft.write_bytes(content)
        draft.replace(path)


def _gather(urls: Sequence[str], checksum: str, path: Path) -> None:
    """Packs the openings of all lines at `urls`. One sum checks the result of them all."""
    kept = path.with_name(f"{path.name}.parts")
    parts = [kept / str(number) for number in range(len(urls))]
    for url, part in zip(urls, parts, strict=True):
        if not part.exists():
            lines = (line.decode(errors="replace") for line in _fetch(url).splitlines())
            _keep("".join(f"{line[:OPENING]}\n" for line in lines).encode(), part)
    content = b"".join(part.read_bytes() for part in parts)
    if is_right := hashlib.sha256(content).hexdigest() == checksum:
        _keep(gzip.compress(content), path)
    shutil.rmtree(kept)  # A wrong sum does not tell which part is wrong.
    if not is_right:
        raise UsageError(f"the parts of {path.name}, from {urls[0]} on, are not as published")
