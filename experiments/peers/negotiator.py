"""Times the authors' negotiators. Runs in an environment that has torch, pandas and matplotlib.

    python negotiator.py CHECKOUT training|self-play|badp

CHECKOUT is facebookresearch/end-to-end-negotiator for training, and jys5609/BADP-RL, which holds
trained models, for the rest. They get their best case: one thread, no logs, no idle gradients.
"""

import argparse
import contextlib
import json
import os
import random
import sys
import time
import types

os.chdir(os.path.join(sys.argv[1], "src"))
sys.path.insert(0, ".")
sys.modules["visdom"] = types.ModuleType("visdom")  # only for plots
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

import agent
import dialog
import domain
import models
import torch
import utils

REPEATS = 3
SIZES = {"nembed_word": 256, "nembed_ctx": 64, "nhid_lang": 128, "nhid_ctx": 64, "nhid_attn": 64}
RECIPE = {"nhid_sel": 128, "bsz": 16, "clip": 0.5, "dropout": 0.1, "init_range": 0.2, "lr": 1e-3}
OPTIONS = argparse.Namespace(
    **SIZES | RECIPE,
    momentum=0.1,
    sel_weight=0.6,
    sep_sel=True,
    cuda=False,
    visual=False,
    skip_values=False,
    domain="object_division",
    selection_model_file="selection_model.th",
    ref_text=None,
    sampling="posterior",
)


def restore_gru(gru, state):
    """The checkpoints are of a torch whose GRU had other attributes."""
    shape = {name: state[name] for name in ("bidirectional", "batch_first")}
    gru.__init__(state["input_size"], state["hidden_size"], **shape)
    for name, weights in state["_parameters"].items():
        setattr(gru, name, weights)


def seconds_each(work, items):
    began = time.process_time()
    for item in items:
        work(item)
    return (time.process_time() - began) / len(items)


def training():
    """Seconds for the 30 epochs of the recipe, from a fifth of an epoch each time."""
    kind = models.get_model_type("rnn_model")
    corpus = kind.corpus_ty(domain.get_domain(OPTIONS.domain), "data/negotiate", 20, sep_sel=True)
    words = corpus.word_dict, corpus.item_dict_old, corpus.context_dict, corpus.count_dict
    engine = kind.engine_ty(kind(*words, OPTIONS).train(), OPTIONS)
    batches = corpus.train_dataset(OPTIONS.bsz)[0]
    batches.sort(key=lambda batch: len(batch[1]))
    parts = [batches[first::5] for first in range(REPEATS)]
    return [30 * len(batches) * seconds_each(engine.train_batch, part) for part in parts]


def playing(plans):
    """Seconds for a dialogue."""
    torch.set_grad_enabled(False)
    torch.nn.GRU.__setstate__ = restore_gru
    OPTIONS.temperature = 1.0 if plans else 0.5
    ours, theirs = (
        agent.RnnAgent(utils.load_model("rnn_model.th"), OPTIONS, name) for name in "AB"
    )
    game = dialog.Dialog(
        [agent.BAMCTSAgent(ours, theirs, OPTIONS) if plans else ours, theirs], OPTIONS
    )
    game.show_metrics = str
    scenarios = utils.ContextGenerator("data/negotiate/selfplay.txt").ctxs
    parts = [
        random.sample(scenarios[:100], 3) if plans else random.sample(scenarios, 200)
        for _ in range(REPEATS)
    ]
    return [
        seconds_each(lambda each: game.run(each, dialog.DialogLogger()), part) for part in parts
    ]


torch.set_num_threads(1)
torch.set_flush_denormal(True)
utils.set_seed(0)
with contextlib.redirect_stdout(sys.stderr):
    seconds = training() if sys.argv[2] == "training" else playing(sys.argv[2] == "badp")
print(json.dumps(seconds))
