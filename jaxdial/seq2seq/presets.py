"""The `tuned` settings of the sequence learners, which depend on the kind of corpus."""

from typing import Any

from jaxdial.seq2seq.corpus import Corpus
from jaxdial.seq2seq.model import AttentionRNN

_SPELLING = {
    "net": AttentionRNN(64, 64, 128, attention="dot", tied=True),
    "batch_size": 64,
    "optimizer": "muon",
    "keep_best": "likelihood",
    "learning_rate": 6e-3,
    "clip_norm": 10.0,
    "weight_decay": 0.02,
    "smoothing": 0.0,
    "validate_every": 500,
    "beam": 1,
    "bonus": 0.0,
    "budget": 2_000,
}
_WORDS = {
    "net": AttentionRNN(128, 128, 256, attention="dot", tied=True, dropout=0.2),
    "batch_size": 64,
    "optimizer": "adam",
    "keep_best": "reward",
    "learning_rate": 4e-3,
    "clip_norm": 20.0,
    "weight_decay": 0.05,
    "smoothing": 0.1,
    "validate_every": 250,
    "beam": 5,
    "bonus": 0.5,
    "budget": 4_000,
}
_SMALL = _WORDS | {
    "net": AttentionRNN(64, 48, 128, attention="dot", tied=True, dropout=0.1),
    "learning_rate": 6e-3,
}
_LIKELIHOOD: dict[str, dict[str, Any]] = {
    "spelling": _SPELLING,
    "spelling/lm1b": _SPELLING | {"batch_size": 128, "budget": 9_000, "validate_every": 1_000},
    "characters": _SPELLING | {"keep_best": "reward", "validate_every": 250},
    "few words": _SMALL | {"keep_best": "reward", "validate_every": 100, "budget": 1_500},
    "words": _WORDS,
    "multi30k": _WORDS,
    "e2e": _SMALL | {"keep_best": "likelihood", "smoothing": 0.0, "bonus": 0.0, "budget": 2_000},
}
_FINE_TUNING = {
    "optimizer": "adam",
    "learning_rate": 3e-4,
    "mixing": 1.0,  # With a tenth of this, a young critic talks the actor into long sentences.
    "critic_updates": 500,
    "validate_every": 250,
    "budget": 1_000,
}
_FINE_TUNING_BY_KIND: dict[str, dict[str, Any]] = {
    "spelling": {"learning_rate": 1e-3, "mixing": 0.05},
    "characters": {"learning_rate": 1e-3, "mixing": 0.05},
    "spelling/lm1b": {
        "learning_rate": 1e-3,
        "mixing": 0.05,
        "critic_updates": 800,
        "budget": 2_000,
    },
    "e2e": {"critic_updates": 300, "validate_every": 100, "budget": 400},
}


def tuned(method: str, kind: str) -> dict[str, Any]:
    """Settings by name, and the default `budget`, over which the step sizes fall."""
    settings = first = _LIKELIHOOD[kind]
    if method != "likelihood":
        phases = {
            "pretraining_updates": first["budget"],
            "pretraining_optimizer": first["optimizer"],
            "pretraining_rate": first["learning_rate"],
        }
        settings = first | phases | _FINE_TUNING | _FINE_TUNING_BY_KIND.get(kind, {})
    return settings | {"decay_horizon": settings["budget"]}


# MERGED: The `paper` preset of the sequence learners, from the configurations in the authors' code.

_PLAIN = {
    "batch_size": 32,
    "warm_up": 0,
    "clip_norm": 0.0,
    "weight_decay": 0.0,
    "smoothing": 0.0,
    "average_rate": 1.0,
    "bonus": 0.0,
    "decay_horizon": 1,
}


def paper(learner: str, corpus: Corpus) -> dict[str, Any]:
    """Those for spelling on a task of characters; on one of words, those for IWSLT."""
    is_spelling = corpus.codec.target.unit == "characters"
    epoch = -(-sum(bucket.size for bucket in corpus.buckets) // 32)
    size = 100 if is_spelling else 256
    net = AttentionRNN(size, size, size, init_range=0.05)
    settings = _PLAIN | {
        "net": net,
        "optimizer": "clipped_blocks" if is_spelling else "blocks",
        "beam": 1 if is_spelling else 10,
        "validate_every": 2_000 if is_spelling else epoch,
    }
    if learner == "likelihood":
        drop = 400_000 if is_spelling else 20 * epoch
        return settings | {
            "keep_best": "reward",
            "learning_rate": 1e-3,
            "decay_start": drop,
            "decay_share": 0.1,
        }
    settings |= {
        "pretraining_optimizer": settings["optimizer"],
        "pretraining_rate": 1e-3,
        "pretraining_updates": 200_000 if is_spelling else 10 * epoch,
        "critic_updates": 30_000 if is_spelling else 15 * epoch,
        "learning_rate": 1e-4,
        "decay_share": 1.0,
        "shaping": "prefix",
        "mixing": 0.0,
        "critic.net": net,
        "critic.sees_actor": is_spelling,
        "critic.pointer": False,
        "critic.pretraining_rate": 1e-3,
        "critic.learning_rate": 1e-4,
        "critic.target_rate": 1e-3,
        "critic.penalty": 1e-3,
        "critic.n_step": 1,
    }
    return settings | ({"delay_rate": 1e-3} if learner == "actor-critic" else {})
