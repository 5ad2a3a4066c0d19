"""The word-by-word code against whole-dialogue teacher forcing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.negotiation import datasets, evaluation

KEYS = jax.random.split(jax.random.key(0), 24)


def test_reading_word_by_word_equals_teacher_forcing(env, babbler):
    speaker, batch = babbler.speaker, env.corpus.train[::400]

    def read(view, is_own, mask):
        def step(encoded, now):
            after = speaker.read(encoded, *now[:2])
            return jax.tree.map(lambda a, b: jnp.where(now[2], a, b), after, encoded), None

        return jax.lax.scan(step, speaker.begin(view.counts), (view.words, is_own, mask))[0].summary

    @jax.jit
    def both_ways():
        logits = jax.nn.log_softmax(speaker.generator.batch_logits(batch))
        chosen = jnp.take_along_axis(logits, batch.words[..., None].astype(int), 2)[..., 0]
        whole = speaker.selector.teacher_force(batch), -(chosen * batch.mask).sum(1)
        surprise = evaluation.nll(speaker.generator, batch, batch.mask)
        return whole, (jax.vmap(read)(batch, batch.is_own, batch.mask), surprise)

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-3), *both_ways())


def test_perplexity_counts_the_tags_of_all_turns_but_the_first(env, babbler):
    generator = babbler.speaker.generator
    uniform = generator.replace(output=0 * generator.output, bias=0 * generator.bias)
    test = [view.words for view in datasets.scripted().views["test"]]
    words, tags = sum(map(len, test)), sum(each.count("<eos>") for each in test)
    found = jax.jit(evaluation.perplexity)(env, uniform)[0]
    assert found == pytest.approx(len(generator.bias) ** (words / (words + tags)), rel=1e-4)


def chances_of(logits, place, width):
    """What a speaker at temperature 0.5 draws from, by the rules of an utterance."""
    logits = 2 * np.array(logits, np.float64)
    logits[..., [2, 0 if place == 0 else 1] if place < width - 1 else slice(1, None)] = -np.inf
    return special.softmax(logits, -1)


def test_first_words_are_drawn_from_the_generator(env, babbler):
    timestep = env.view(env.new_game(KEYS[0])[0], 0)
    obs, carry = timestep.obs, babbler.init(timestep)
    speak = jax.jit(jax.vmap(lambda key: babbler.act(key, carry, timestep)[1][0]))
    counts = np.bincount(speak(jax.random.split(KEYS[1], 5_000)), minlength=64)
    logits = babbler.speaker.generator.logits(carry.state, obs.counts, obs.values, True)
    expected = 5_000 * chances_of(logits, 0, env.max_words)
    common = expected > 5
    pooled = ([*x[common], x[~common].sum()] for x in (counts, expected))
    assert not counts[expected == 0].any() and stats.chisquare(*pooled).pvalue > 1e-3


@pytest.mark.slow
def test_games_are_those_of_evaluate_with_their_words(env, babbler):
    table, plain = jd.games(env, babbler, 20), jd.evaluate(env, babbler, 20, per_episode=True)
    assert table[plain.columns].equals(plain)
    episode = int(table.tokens.idxmax())
    lines = jd.transcript(env, babbler, episode=episode).splitlines()
    said = [line.removeprefix("system: ") for line in lines if line.startswith("system: ")]
    assert table.utterances[episode] == [line for line in said if line != "<selection>"] != []


def test_recorded_games_read_as_they_were_heard(env, babbler):
    @jax.jit
    def last_states():
        batch, _ = evaluation.record(env, babbler, KEYS, 64)
        history, _ = dialogues.record(env.facing(babbler), babbler, KEYS)
        states = babbler.speaker.generator.teacher_force(batch)
        return states[jnp.arange(len(KEYS)), batch.length], history.carry.state[:, -1]

    np.testing.assert_allclose(*last_states(), atol=1e-4)


def test_no_typed_line_crashes_a_chat(env, babbler):
    chat = jd.Bargain(env.replace(max_words=16), babbler.replace(temperature=1.0), seed=1)
    assert chat.opening.startswith("You see")
    with pytest.raises(jd.UsageError, match="at most 15 words"):
        chat.reply("hats " * 16)
    with pytest.warns(match="zebra"):
        assert chat.reply("Zebra 你好 <eos> \N{GRINNING FACE} hats")
    if "What do you take" not in chat.opening and chat._game.turns_left:
        assert "What do you take" in chat.reply("/done")
    with pytest.raises(jd.UsageError, match="not a share"):
        chat.reply("zebras")
    assert "You chose no deal" in chat.reply("no deal") and chat.is_over
