"""The word-by-word code against whole-dialogue teacher forcing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.negotiation import corpus, datasets, evaluation, rules
from jaxdial.negotiation.model import Generator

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


@pytest.fixture(scope="module")
def planned(env, babbler):
    planner = jd.planner("badp", babbler, simulations=12, width=4, least_moves=3, least_replies=2)
    record = jax.jit(dialogues.record)
    return planner, *jax.device_get(record(env.facing(planner), planner, KEYS))


def test_the_posterior_equals_brute_force(env, babbler, planned):
    _, history, actions = planned
    obs, largest_move = history.timestep.obs, 0
    logits_of = jax.jit(Generator.batch_logits)
    for row in range(8):
        words, is_theirs, places = [], [], []
        for turn in range(history.turns[row, -1]):
            said = actions[
                row, turn, : rules.spoken_length(actions[row, turn]) * ~obs.choosing[row, turn]
            ]
            for theirs, part in [
                (True, obs.heard[row, turn, : obs.heard_length[row, turn]]),
                (False, said),
            ]:
                words, places = words + part.tolist(), places + list(range(len(part)))
                is_theirs += [theirs] * len(part)
        # Every triple of values, with the partner's view of the dialogue under each.
        counts, own = obs.counts[row, 0], obs.values[row, 0]
        goals = np.indices((11, 11, 11)).reshape(3, -1).T
        goals = goals[(goals @ counts == 10) & (goals + own > 0).all(1) & (goals * own > 0).any(1)]
        view = (np.resize(words, 48), len(words), is_theirs[0], counts, counts, 0, counts)
        batch = corpus.DialogueBatch(*(np.stack([np.asarray(x)] * 26) for x in view))
        logits = logits_of(
            babbler.speaker.generator, batch.replace(values=np.resize(goals, (26, 3)))
        )
        joint = np.ones(len(goals))
        for time in np.flatnonzero(is_theirs):
            joint *= chances_of(logits[: len(goals), time], places[time], env.max_words)[
                :, words[time]
            ]
        belief = np.exp(history.carry.log_belief[row, history.turns[row, -1]])
        found = [belief[(np.asarray(rules.goals(counts)) == goal).all(1)].item() for goal in goals]
        np.testing.assert_allclose(found, joint / joint.sum(), atol=1e-4)
        largest_move = max(largest_move, max(found) - 1 / len(goals))
    assert largest_move > 0.3


@pytest.mark.medium
def test_the_partners_true_goal_changes_nothing_that_the_planner_does(env, planned):
    planner, history, _ = planned
    # Every turn of some games, with the carry that the planner had then.
    states, carries = jax.tree.map(
        lambda x: x[:5, :3].reshape(-1, *x.shape[2:]), (history.state, history.carry)
    )

    def turn(planner, state, carry, partner_values):
        game = state.game.replace(values=jnp.asarray(state.game.values).at[1].set(partner_values))
        timestep = env.view(game, 0).replace(info=partner_values)
        return planner.init(timestep), planner.act(KEYS[0], carry, timestep)

    act = jax.jit(jax.vmap(turn, (None, 0, 0, 0)))
    true = states.game.values[:, 1]
    other = np.array([corpus.goals_for(tuple(counts))[0] for counts in states.game.counts])
    assert (true != other).any(1).mean() > 0.5
    jax.tree.map(
        np.testing.assert_array_equal,
        act(planner, states, carries, true),
        act(planner, states, carries, other),
    )
    # The same change does reach a planner that is allowed to look.
    peeker = jd.planner("badp", planner.negotiator, goals="true")
    game = jax.tree.map(lambda x: x[0], states.game)
    with pytest.raises(jd.UsageError, match="goals=true needs the partner's values"):
        peeker.init(env.view(game, 0))
    timestep = env.facing(peeker).view(game, 0)
    assert (
        rules.goals(timestep.obs.counts)[peeker.init(timestep).log_belief.argmax()] == true[0]
    ).all()


def test_the_planner_says_its_best_candidate_and_tracks_the_real_partner(planned):
    planner, history, actions = planned
    carries, obs = history.carry, history.timestep.obs
    rows, turns = np.nonzero(~obs.choosing[:, :-1] & ~history.timestep.done[:, :-1])
    visits, values, candidates = (
        each[rows, turns + 1] for each in (carries.visits, carries.values, carries.candidates)
    )
    ends = (candidates[..., 0] == 1) | (obs.turns_left[rows, turns, None] == 1)
    scores = values - planner.planning.search.caution * ~ends / np.sqrt(visits.clip(1))
    scores = np.where(visits > 0, scores, -np.inf)
    is_said = (candidates == actions[rows, turns, None]).all(-1)
    np.testing.assert_allclose(np.where(is_said, scores, -np.inf).max(1), scores.max(1), atol=1e-5)
    assert (np.where(visits > 0, scores, np.inf).min(1) < scores.max(1) - 1).any()
    # Its model is the partner's own, so in the end both have read the dialogue alike.
    ends = np.arange(len(KEYS)), history.turns[:, -1]
    real = history.state.partner_carry.state[ends]
    np.testing.assert_allclose(carries.history.theirs.state[ends], real, atol=1e-4)


def test_the_rollouts_baseline_values_its_own_choice_with_no_model_of_the_partner(env, babbler):
    timestep = env.view(env.new_game(KEYS[0])[0], 0)
    planner = jd.planner("rollouts", babbler, candidates=6, repeats=3)
    act = jax.jit(lambda planner: planner.act(KEYS[1], planner.init(timestep), timestep))
    carries, said = act(planner)
    assert (said == carries.candidates[carries.values.argmax()]).all()
    assert carries.values.min() >= 0 and 0 < carries.values.max() <= 10
    blank = babbler.weights | {"likelihood": jax.tree.map(jnp.zeros_like, babbler.weights["actor"])}
    other = act(planner.replace(negotiator=babbler.replace(weights=blank)))[0]
    np.testing.assert_array_equal(other.values, carries.values)


@pytest.mark.slow
def test_the_prior_baseline_keeps_its_belief_and_the_plots_show_it(env, babbler):
    planner = jd.planner("badp", babbler, goals="prior", simulations=8)
    beliefs = jd.plot_belief(env, planner, episode=1).images[0].get_array()
    assert beliefs.shape[1] > 1
    np.testing.assert_allclose(beliefs, 1 / len(beliefs), rtol=1e-5)
    table = jd.candidates(env, planner, episode=1)
    said = [
        line[8:]
        for line in jd.transcript(env, planner, episode=1).splitlines()
        if line.startswith("system: ")
    ]
    assert table[table.chosen].utterance.tolist() == said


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
