"""The planner's belief, payoff and shortlist, against brute force over whole dialogues."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.negotiation import corpus, rules
from jaxdial.negotiation.policy import hear
from jaxdial.negotiation.population import Population
from jaxdial.negotiation.shortlist import Shortlist, ShortlistGame

KEYS = jax.random.split(jax.random.key(0), 24)
RESERVATIONS, WARINESS, DOUBT = (0, 3, 6), 0.4, 0.6
SWAPS = [{}, {"book": "ball", "hat": "book", "ball": "hat"}]  # the first two namings


@pytest.fixture(scope="module")
def planner(babblers):
    sizes = {"simulations": 10, "width": 4, "root_share": 0.4, "least_replies": 2, "proposals": 8}
    beliefs = {"reservations": RESERVATIONS, "wariness": WARINESS, "doubt": DOUBT, "namings": 2}
    return jd.planner("badp", babblers[0], partner_model=Population(babblers), **sizes, **beliefs)


@pytest.fixture(scope="module")
def planned(env, babblers, planner):
    game = env.replace(partner=babblers[1], partner_reservation=6)
    return game, planner, *jax.device_get(jax.jit(dialogues.record)(game, planner, KEYS))


def talk(history, actions, row):
    """Each utterance of a game, and whether the partner said it."""
    obs = history.timestep.obs
    for turn in range(history.turns[row, -1]):
        if length := obs.heard_length[row, turn]:
            yield obs.heard[row, turn, :length].tolist(), True
        if not obs.choosing[row, turn]:
            yield actions[row, turn, : rules.spoken_length(actions[row, turn])].tolist(), False


@jax.jit
def _teacher_forced(speaker, batch):
    summaries = speaker.selector.teacher_force(batch)
    chances = jax.vmap(speaker.selector.log_chances)(summaries, batch.counts, 0.2 * batch.values)
    return speaker.generator.batch_logits(batch), *chances


def whole(speaker, words, opens, counts, goals):
    """Word logits, and the logits of a deal and of shares, for each goal."""
    view = (np.pad(words, (0, 48 - len(words))), len(words), opens, counts, counts, 0, counts)
    batch = corpus.DialogueBatch(*(np.stack([np.asarray(x)] * 26) for x in view))
    found = _teacher_forced(speaker, batch.replace(values=np.resize(goals, (26, 3))))
    return [np.float64(each)[: len(goals)] for each in found]


def read(env, speakers, swaps, words, opens, counts, goals):
    """The chances by goal of each share, as a mean over speakers and namings."""
    tokens, shares = env.vocabulary.tokens, list(itertools.product(*map(range, counts + 1)))
    found = []
    for speaker, swap in itertools.product(speakers, swaps):
        names = swap | {f"{old}s": f"{new}s" for old, new in swap.items()}
        renamed = [tokens.index(names.get(tokens[word], tokens[word])) for word in words]
        place = [corpus.ITEMS.index(swap.get(item, item)) for item in corpus.ITEMS]
        order = np.argsort(place)
        _, deals, logits = whole(speaker, renamed, opens, counts[order], goals[:, order])
        joint = np.stack([logits[:, place, share].sum(1) for share in shares], 1)
        found.append(special.softmax(joint / DOUBT, 1) * (np.exp(deals[:, :1]) <= 0.99))
    return np.array(shares), np.mean(found, 0)


def word_chances(logits, place, width):
    """What a speaker at temperature 0.5 draws from, by the rules of an utterance."""
    logits = 2 * logits
    logits[..., [2, 0 if place == 0 else 1] if place < width - 1 else slice(1, None)] = -np.inf
    return special.softmax(logits, -1)


def test_the_posterior_over_model_reservation_and_goal_equals_brute_force(env, babblers, planner):
    env = env.replace(partner=babblers[1], partner_reservation=6)
    history, actions = jax.device_get(jax.jit(dialogues.record)(env, babblers[0], KEYS))

    @jax.jit
    def believed(timesteps, actions):
        def turn(carry, now):
            (timestep, action), game = now, planner.game(8)
            state, log_belief = planner.observe(game, carry, timestep)
            state = hear(game, state, action, rules.spoken_length(action), True)
            return carry.replace(history=state, log_joint=log_belief.reshape(game.shape)), None

        first = planner.init(jax.tree.map(lambda x: x[0], timesteps))
        return jax.lax.scan(turn, first, (timesteps, actions))[0]

    speakers, refusal = [each.speaker for each in babblers], env.utterance("no . i need")[:4]
    refusals, of_true_model, of_no_reservation = 0, [], []
    for row in range(len(KEYS)):
        counts, own = history.timestep.obs.counts[row, 0], history.timestep.obs.values[row, 0]
        goals = np.indices((11, 11, 11)).reshape(3, -1).T
        goals = goals[(goals @ counts == 10) & (goals + own > 0).all(1) & (goals * own > 0).any(1)]
        joint = np.ones((2, 3, len(goals))) * [[1 - WARINESS], [WARINESS / 2], [WARINESS / 2]]
        turns, words = list(talk(history, actions, row)), []
        for said, is_theirs in turns:
            view = turns[0][1], counts, goals
            refuses, is_refusal = np.zeros((3, len(goals))), said[:4] == refusal.tolist()
            if is_theirs and words:
                shares, chances = read(env, speakers, SWAPS, words, *view)
                takes = [(chances * (goals @ shares.T >= r)).sum(1) for r in RESERVATIONS[1:]]
                refuses[1:] = np.clip(1 - np.array(takes), 0.03, 0.97)
            for model, speaker in enumerate(speakers * is_theirs):
                logits = whole(speaker, words + said, *view)[0][:, len(words) :]
                each = [word_chances(logits[:, n], n, 8)[:, word] for n, word in enumerate(said)]
                freely, if_refusing = np.prod(each, 0), is_refusal * np.prod(each[4:], 0)
                joint[model] *= (1 - refuses) * freely + refuses * if_refusing
            words, refusals = words + said, refusals + (is_theirs and is_refusal)
        rows = [np.asarray(rules.goals(counts)).tolist().index(goal) for goal in goals.tolist()]
        carry = believed(
            jax.tree.map(lambda x, row=row: x[row, :-1], history.timestep), actions[row]
        )
        joint /= joint.sum()
        np.testing.assert_allclose(np.exp(carry.log_joint)[..., rows], joint, atol=1e-3)
        np.testing.assert_allclose(np.exp(carry.log_belief)[rows], joint.sum((0, 1)), atol=1e-3)
        of_true_model.append(joint[1].sum())
        of_no_reservation.append(joint[:, 0].sum())
    assert refusals > 3 and np.mean(of_true_model) > 0.7 and min(of_no_reservation) < 0.01


@pytest.mark.medium
def test_the_payoff_and_the_share_equal_brute_force(babblers, planned):
    env, planner, history, actions = planned
    speakers, seen = [each.speaker for each in babblers], []
    payoffs = jax.jit(jax.vmap(planner.game(8).payoff, (None, 0)))
    for row in range(10):
        last, turns = history.turns[row, -1], list(talk(history, actions, row))
        carry = jax.tree.map(lambda x, at=(row, last): x[at], history.carry)
        counts, own = carry.history.counts, carry.history.values
        words, goals = (
            [word for said, _ in turns for word in said],
            np.array(corpus.goals_for(counts)),
        )
        shares, ours = read(env, speakers[:1], SWAPS[:1], words, not turns[0][1], counts, own[None])
        # Shares are listed in order, so the list read backwards has the rest of each.
        left = read(env, speakers, SWAPS, words, turns[0][1], counts, goals)[1][:, ::-1]
        theirs = goals @ (counts - shares).T
        points = shares @ own + planner.planning.goodwill * theirs
        worths = np.array([left * (theirs >= least) * points for least in RESERVATIONS])
        found = np.reshape(payoffs(carry.history, np.arange(2 * 3 * 26)), (2, 3, 26))
        np.testing.assert_allclose(found[..., : len(goals)], [worths @ ours[0]] * 2, atol=5e-3)
        expected = np.einsum("mrg,rgs->s", np.exp(carry.log_joint)[..., : len(goals)], worths)
        chosen = shares.tolist().index(actions[row, last - 1, :3].tolist())
        assert expected[chosen] > expected.max() - 5e-3
        seen.append(found.max())
    assert max(seen) > 0.5


def test_without_doubt_the_payoff_is_that_of_the_two_choices(env, babbler):
    game, speaker = jd.planner("badp", babbler, "paper").game(8), babbler.speaker

    @jax.jit
    @jax.vmap
    def both_ways(key):
        start = env.new_game(key)[0]
        counts, values, words = start.counts, start.values, jax.random.randint(key, (8,), 3, 40)
        state = hear(game, game.begin(start.seen_by(0)), words, 8, True)
        theirs = hear(speaker, speaker.begin(counts), words, 8, False)
        shares = [
            speaker.choose(*each)[0]
            for each in zip((state.ours, theirs), [counts] * 2, values, strict=True)
        ]
        goal = (rules.goals(counts) == values[1]).all(1).argmax()
        return game.payoff(state, goal), rules.scores(counts, values, jnp.stack(shares))[1][0]

    found, scores = both_ways(jax.random.split(KEYS[0], 64))
    np.testing.assert_allclose(found, scores, atol=1e-5)
    assert 0 < (scores > 0).mean() < 1


@pytest.mark.medium
def test_imagined_replies_are_as_frequent_as_their_likelihood_says(env, planner):
    game, start = planner.game(6), env.new_game(KEYS[2])[0]
    goal, count = np.ravel_multi_index((1, 1, 4), game.shape), 20_000

    @jax.jit
    def replies():
        state = hear(game, game.begin(start.seen_by(0)), env.utterance("i want the hats"), 5, True)
        state, keys = state.replace(is_ours=jnp.bool_(False)), jax.random.split(KEYS[0], count)
        return state, jax.vmap(lambda key: game.step(key, state, goal)[1])(keys)

    state, drawn = replies()
    moves, counts = np.unique(drawn, axis=0, return_counts=True)
    common = np.argsort(-counts)[:12]
    likelihoods = jax.jit(jax.vmap(game.log_likelihood, (None, 0)))(state, moves[common])
    expected = count * np.exp(np.float64(likelihoods[:, goal]))
    is_refusal = (moves[common, :4] == np.asarray(game.refusal[:4])).all(1)
    pooled = ([*each, count - each.sum()] for each in (counts[common], expected))
    assert 0 < is_refusal.sum() < 12 and stats.chisquare(*pooled).pvalue > 1e-3


@given(arrays(np.int32, (7, 4), elements=st.integers(0, 9)), arrays(bool, 7))
def test_each_split_keeps_its_clearest_wording(tenths, selects):
    words = np.where(selects, corpus.SELECTION, 10 + np.arange(7))[:, None]
    shortlist = Shortlist.of(jnp.asarray(words), jnp.asarray(tenths / 10))
    for split in range(4):
        own = [n for n in range(7) if tenths[n].argmax() == split and not selects[n]]
        best = max((tenths[n, split] for n in own), default=0)
        assert shortlist.clarity[split] == pytest.approx(best / 10)
        assert not best or shortlist.words[split, 0] - 10 in [
            n for n in own if tenths[n, split] == best
        ]


@pytest.mark.medium
def test_ranked_moves_propose_different_splits_and_goals_follow_the_belief(env, planner):
    game, start = planner.game(8), env.new_game(KEYS[3])[0]
    belief = np.random.default_rng(0).dirichlet(np.ones(2 * 3 * 26))

    @jax.jit
    def moves():
        state, log_belief = game.begin(start.seen_by(0)), jnp.log(belief)
        ranked = ShortlistGame.of(KEYS[0], game, state, 48, 1.0)
        step = jax.vmap(lambda rank: ranked.ranked_step(KEYS[1], state, 0, log_belief, rank))
        after, words = step(jnp.arange(37))
        readings = jax.vmap(game.agreement, (0, None))(after, jnp.zeros(3, jnp.int32))
        draws = (jnp.arange(20_000) + 0.5) / 20_000
        goals = jax.vmap(ranked.goal_at, (0, None, None))(draws, state, log_belief)
        return ranked.move_count, words, readings, belief @ ranked.worths, goals

    count, words, readings, worths, goals = jax.device_get(moves())
    is_offer = words[:count, 0] != corpus.SELECTION
    splits, clarity = readings[:count].argmax(1)[is_offer], readings[:count].max(1)[is_offer]
    assert len(set(splits)) == len(splits) == count - 1 > 2
    assert (np.diff(clarity * worths[splits]) < 1e-4).all()
    np.testing.assert_allclose(
        np.bincount(goals, minlength=len(belief)) / 20_000, belief, atol=2e-4
    )


@pytest.mark.medium
def test_the_planner_says_its_best_candidate_and_tracks_the_real_partner(planned):
    _, planner, history, actions = planned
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
    assert (np.where(visits > 0, scores, np.inf).min(1) < scores.max(1) - 0.2).any()
    # Its second model is the partner's own, so in the end both have read the dialogue alike.
    ends = np.arange(len(KEYS)), history.turns[:, -1]
    real = history.state.partner_carry.state[ends]
    np.testing.assert_allclose(carries.history.theirs[1][ends], real, atol=1e-4)


def test_nothing_that_a_player_is_shown_holds_the_reservation_value(env):
    def shown(points):
        game = env.replace(partner_reservation=points)
        return jax.tree.leaves(game.view(game.new_game(KEYS[0])[0], 0))

    jax.tree.map(np.testing.assert_array_equal, shown(2), shown(9))


@pytest.mark.medium
def test_the_partners_true_goal_changes_nothing_that_the_planner_does(env, planned):
    _, planner, history, _ = planned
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


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("badp", {"reservations": (3, 3)}, "must be different numbers"),
        ("badp", {"reservations": 11}, "reservations"),
        ("badp", {"reservations": 5, "wariness": 0.1}, "wariness has no effect"),
        ("badp", {"proposals": 0, "patience": 0.5}, "patience has no effect"),
        ("badp", {"backup": "mean", "inertia": 1}, "inertia has no effect"),
        ("badp", {"partner_model": "runs/other"}, "expected a policy"),
        ("rollouts", {"namings": 2}, "namings has no effect with goals=own"),
        ("rollouts", {"trust": 0.5}, "trust has no effect"),
    ],
)
def test_what_a_planner_cannot_honour_is_refused(babbler, name, settings, cause):
    with pytest.raises(jd.UsageError, match=cause):
        jd.planner(name, babbler, **settings)


def test_a_partner_model_must_be_a_negotiator_with_our_words(env, babbler):
    *first, a, b = env.vocabulary.tokens
    stranger = babbler.replace(
        vocabulary=dataclasses.replace(env.vocabulary, tokens=(*first, b, a))
    )
    for model, cause in [
        (stranger, "another corpus"),
        (jd.planner("badp", babbler), "not a Planner"),
        ([babbler, babbler], "pass Population"),
    ]:
        with pytest.raises(jd.UsageError, match=cause):
            jd.planner("badp", babbler, partner_model=model)
        with pytest.raises(jd.UsageError, match=cause):
            jd.learner("badp", "negotiation", partner_model=model)
    with pytest.raises(jd.UsageError, match="set assumed_temperature"):
        jd.planner("badp", babbler, partner_model=babbler, temperature=1)
