"""Language understanding that guesses, with MiniLM, at lines in which no value is named."""

import functools

import numpy as np
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download

import jaxdial as jd

MODEL = "Xenova/all-MiniLM-L6-v2"  # 23 MB, fetched once
tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.padding = None
encoder = tokenizer.compile()
network = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))


@functools.lru_cache(maxsize=10_000)
def embed(text):
    ids = np.array([encoder.encode(text).ids], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vector = network.run(None, inputs)[0][0].mean(0)
    return vector / np.linalg.norm(vector)


def understand(line, context):
    if context.doubt or any(
        act.items or act.kind not in ("hello", "ack") for act in context.matched
    ):
        return None  # The word matcher has heard something, or has reason to ask.
    # Names, and other slots with many values, have to be spelt out.
    items = [(s, v) for s, values in context.slots.items() if len(values) <= 100 for v in values]
    scores = np.array([embed(f"{value} {slot}") @ embed(line) for slot, value in items])
    order = np.argsort(-scores)
    if len(items) < 2 or scores[order[0]] < max(0.4, scores[order[1]] + 0.07):
        return None
    # An embedding ignores "not", so the confidence stays low, and the policy should confirm.
    return [jd.Act("inform", [items[order[0]]], confidence=0.5)]
