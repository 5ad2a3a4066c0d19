import hashlib
import itertools
import json

import jax
import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

import jaxdial as jd
from jaxdial.seq2seq import datasets, scores
from jaxdial.text import tokens, trainer
from jaxdial.text.vocabulary import Codec, Vocabulary

lines = st.lists(st.sampled_from(["a", "B", "c", "it's", "well,"]), min_size=1, max_size=9).map(
    " ".join
)


@given(st.text("aB1 ,.'-&;é好ि", min_size=1), st.sampled_from(["characters", "spaced words"]))
def test_a_text_survives_its_tokens(text, unit):
    text = " ".join(text.split())
    vocabulary = Vocabulary.of([text], unit)
    assert vocabulary.decode(vocabulary.encode([text])[0]) == text


def test_names_in_slots_are_copied_and_the_order_of_slots_is_free():
    pairs = [("name[The Mill], near[The Mill Inn], area[river]", "the mill is by The Mill Inn.")]
    codec = Codec.of(pairs, ("slots", "spaced words"), least=1)
    other = "area[river],near[Zoo], name[Café 9]"
    assert codec.text(codec.targets(pairs)[0], other) == "Café 9 is by Zoo."
    np.testing.assert_array_equal(*codec.source.encode([pairs[0][0], other]))


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=40))
def test_buckets_hold_every_pair_once_and_whole(lengths):
    order, found = trainer.arrange(np.array(lengths))
    held = [order[bucket.first : bucket.first + bucket.size] for bucket in found]
    assert sorted(np.concatenate(held)) == list(range(len(lengths)))
    for bucket, rows in zip(found, held, strict=True):
        assert (np.array(lengths)[rows] <= (bucket.source_width, bucket.target_width)).all()


def test_a_long_pair_gets_a_bucket_of_its_own():
    _, found = trainer.arrange(np.array([(5, 5)] * 99 + [(50, 60)]))
    assert found == (trainer.Bucket(0, 99, 5, 5), trainer.Bucket(99, 1, 50, 60))


@given(st.lists(st.tuples(lines, st.lists(lines, min_size=1, max_size=3)), min_size=1, max_size=5))
def test_bleu_is_sacrebleus_corpus_score(rows):
    outputs, references = zip(*rows, strict=True)
    streams = list(zip(*([*texts, None, None][:3] for texts in references), strict=True))
    outputs, references = (*outputs, "a c"), (*references, ["a B c a"])  # one with a 4-gram
    streams = [(*s, None if n else "a B c a") for n, s in enumerate(streams)]
    expected = sacrebleu.corpus_bleu(outputs, streams, lowercase=True).score
    found = scores.summarise(scores.Bleu(lowercase=True), outputs, references)
    assert found["bleu"] == pytest.approx(expected)


@given(st.lists(st.lists(lines, min_size=1, max_size=3), min_size=2, max_size=5))
def test_perfect_outputs_of_any_length_have_the_best_bleu(references):
    metric = scores.Bleu()
    statistics = metric.statistics([texts[-1] for texts in references], references)
    rows, draws = map(metric.of_totals, statistics), scores.resampled(metric, statistics, 10)
    np.testing.assert_allclose([metric.of_totals(statistics.sum(0)), *rows, *draws], 100)


def test_bleu_of_short_references_is_that_of_their_longest_n_grams():
    outputs, references = ["open hall door", "shut hall"], ["open hall door", "shut hall light"]
    expected = sacrebleu.BLEU(max_ngram_order=3).corpus_score(outputs, [references]).score
    found = scores.summarise(scores.Bleu(), outputs, [[text] for text in references])
    assert found["bleu"] == pytest.approx(expected) and 50 < expected < 100


@pytest.mark.parametrize("target", ["open room{} door", "{}:05"])
def test_perfect_outputs_on_ones_own_short_targets_score_best(tmp_path, target):
    answers = {f"number {n}": target.format(n) for n in range(40)}
    path = tmp_path / "short.csv"
    path.write_text("source,target\n" + "\n".join(map(",".join, answers.items())))
    found = jd.evaluate(jd.make(path), lambda texts: [answers[text] for text in texts])
    assert found == pytest.approx({"bleu": 100, "bleu_se": 0})


def test_the_bleu_reward_is_highest_for_a_short_reference_itself():
    outputs = [o for n in range(5) for o in itertools.product([3, 4, 5], repeat=n)]
    rows = np.array([(*output, 0, 0, 0, 0, 0)[:5] for output in outputs], np.int32)
    reward = jax.vmap(lambda o, r: scores.bleu(o, r)[tokens.length(o)], (0, None))
    table = np.array(jax.jit(jax.vmap(reward, (None, 0)))(rows, rows[1:40]))  # of 1 to 3 tokens
    np.testing.assert_array_equal(table >= table.max(1, keepdims=True), np.eye(39, len(rows), 1))


def test_the_built_in_sentences_never_change():
    digest = hashlib.sha256(json.dumps(datasets.generate()).encode()).hexdigest()
    assert digest == "636e00e162f77280a3044920d557c4b63af8900db2bae6f55a60a71a0482a227"


def test_error_rate_by_hand():
    found = scores.summarise(scores.ErrorRate(), ["abd", "xxxxxx"], [["zzzz", "abcd"], ["ab"]])
    assert found["cer"] == (1 + 2) / (4 + 2)


def test_spelling_noise_only_substitutes_and_at_its_rate():
    corpus = jd.make("spelling", noise=0.5, length=20)
    batch = jax.jit(lambda key: corpus.batch(key, "train", slice(5_000)))(jax.random.key(0))
    np.testing.assert_array_equal(tokens.length(batch.source), tokens.length(batch.target))
    changed = (batch.source != batch.target).sum() / tokens.length(batch.target).sum()
    assert changed == pytest.approx(0.5 * 42 / 44, abs=0.006)


def test_one_seed_gives_every_model_the_same_inputs():
    corpus = jd.make("spelling")
    few, more, other = (
        jd.evaluate(corpus, list.copy, episodes, seed, per_episode=True)
        for episodes, seed in [(5, 1), (9, 1), (5, 2)]
    )
    assert list(few.input) == list(more.input[:5]) != list(other.input)
    assert jd.transcript(corpus, list.copy, 1, episode=3).startswith(f"input:     {few.input[3]}\n")
    assert jd.evaluate(jd.make("spelling", noise=0), list.copy)["cer"] == 0


def test_a_reward_of_ones_own_is_reported_and_checked():
    corpus = jd.make("spelling", length=4, reward=lambda output, reference: (output != 0).sum())
    assert jd.evaluate(corpus, lambda texts: ["abc" for _ in texts], 10)["reward"] == 3
    with pytest.raises(jd.UsageError, match="one number"):
        jd.make("spelling", reward=lambda output, reference: output)
    with pytest.raises(jd.UsageError, match="JAX function"):
        jd.make("spelling", reward=lambda output, reference: float(output[0]))


@pytest.mark.filterwarnings("error")
def test_a_constant_reward_is_caught_before_any_training():
    with pytest.warns(UserWarning, match="nothing can be learnt"):
        jd.learner("reinforce", "spelling", reward=lambda output, reference: reference.sum())
    jd.learner("reinforce", "spelling", reward=lambda o, r: (o[: len(r)] == r).all())


def test_what_does_not_fit_a_corpus_is_refused():
    with pytest.raises(jd.UsageError, match="model of texts"):
        jd.evaluate(jd.make("spelling"), jd.rule_policy(jd.make("zodiac")))
    with pytest.raises(jd.UsageError, match="expected a corpus"):
        jd.Likelihood(jd.make("zodiac"))


@pytest.mark.slow
def test_copying_on_lm1b_has_the_error_rate_of_the_noise(needs_data):
    needs_data("lm1b")
    found = jd.evaluate(jd.make("spelling/lm1b", noise=0.5), list.copy)
    assert found["cer"] == pytest.approx(0.477, abs=0.006)


@pytest.mark.parametrize(("task", "sizes"), [("e2e", (42_061, 630)), ("multi30k", (29_000, 1_000))])
def test_published_corpora_have_their_published_sizes(needs_data, task, sizes):
    needs_data(task)
    corpus = jd.make(task)
    assert (sum(bucket.size for bucket in corpus.buckets), corpus.size("test")) == sizes
    assert corpus.size("validation") == len(corpus.texts[0].inputs)
