"""Subwords by byte-pair encoding (Sennrich et al. 2016), from SentencePiece.

A subword that begins a word holds the space before it. A character that is in no subword is spelt
in UTF-8 bytes, so any text has tokens, and they give that text again.
"""

import base64
import collections
import functools
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

BYTES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
_NAMES = list(BYTES)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's sign for it
_ALWAYS_BYTES = re.compile(f"([{_SPACE}\0\ud800-\udfff])")  # which it would change or refuse


def learn(texts: Sequence[str], most: int | None, reserved: Iterable[str]) -> tuple[list[str], str]:
    """The bytes and at `most` so many subwords, with no `reserved` character; and their model.

    With a merge for every word of a small corpus, a model would never learn to put parts together.
    So their number grows with the root of its size: 900 for 1,000 sentences, 5,400 for 30,000.
    """
    import sentencepiece

    counts = collections.Counter("".join(texts))
    wanted = len(counts) + 4 * math.isqrt(counts.total())
    size = max(min(wanted, most or wanted), 1)
    ranked = sorted(counts.keys() - {" "}, key=lambda character: (-counts[character], character))
    barred = [*reserved, *ranked[size - 1 :], *filter(_ALWAYS_BYTES.match, ranked)]
    spaces = dict.fromkeys(map(ord, barred), " ")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sorted(f" {text.translate(spaces)}" for text in texts)),
        model_writer=model,
        model_type="bpe",
        vocab_size=1 + len(BYTES) + size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=False,
        max_sentence_length=2**30,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    saved = base64.b64encode(model.getvalue()).decode()
    processor = _processor(saved)
    pieces = map(processor.id_to_piece, range(1, len(processor)))  # The first is "unknown".
    return [piece.replace(_SPACE, " ") for piece in pieces], saved


def split(text: str, model: str) -> list[str]:
    """The subwords of a text under a `model` from `learn`."""
    tokens: list[str] = []
    for place, part in enumerate(_ALWAYS_BYTES.split(text and f" {text}")):
        if place % 2:
            tokens += (_NAMES[byte] for byte in part.encode(errors="surrogatepass"))
        else:
            tokens += (p.replace(_SPACE, " ") for p in _processor(model).encode(part, out_type=str))
    return tokens


def join(tokens: Iterable[str]) -> str:
    """The text of these subwords. Bytes that spell no character become U+FFFD."""
    text = b"".join(BYTES.get(token) or token.encode() for token in tokens)
    return text.decode(errors="replace").removeprefix(" ")


@functools.lru_cache(maxsize=16)
def _processor(model: str) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
