"""The named sequence tasks."""

import functools

from jaxdial.data import corpora, sentences
from jaxdial.data.provenance import Provenance
from jaxdial.data.vocabulary import Codec
from jaxdial.envs.sequences.corpus import Corpus
from jaxdial.envs.sequences.metrics import Bleu
from jaxdial.envs.sequences.spelling import Spelling


@functools.cache
def spelling() -> Spelling:
    return Spelling.of_sentences("spelling", sentences.generate())


@functools.cache
def lm1b() -> Spelling:
    return Spelling.of_sentences("spelling/lm1b", corpora.lm1b())


@functools.cache
def multi30k() -> Corpus:
    splits = corpora.multi30k()
    codec = Codec.of(splits["train"], ("words", "spaced words"), least=3)
    corpus = Corpus.of("multi30k", codec, splits, metric=Bleu("none"), longest_input=100)
    # One validation caption is also a training caption, and a published split is scored whole.
    inputs = {source for source, _ in splits["train"]} - set(corpus.texts[0].inputs)
    return corpus.replace(trained_on=Provenance.of(inputs))


@functools.cache
def e2e() -> Corpus:
    splits = corpora.e2e()
    codec = Codec.of(splits["train"], ("slots", "spaced words"), least=10)
    return Corpus.of("e2e", codec, splits, metric=Bleu(lowercase=True), longest_input=16)
