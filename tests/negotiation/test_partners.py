"""Partners with a reservation value, and populations of partners."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from scipy import stats

import jaxdial as jd
from jaxdial.agents import dialogues
from jaxdial.negotiation.policy import Negotiator
from jaxdial.negotiation.population import Population

KEYS = jax.random.split(jax.random.key(0), 300)
record = jax.jit(dialogues.record)


class Parrot(struct.PyTreeNode):
    """Says one thing each turn, counts its turns, and keeps what it saw of the other's values."""

    utterance: jax.Array

    def init(self, timestep):
        return jnp.int32(0), jnp.full(3, -1) if timestep.info is None else timestep.info

    def act(self, key, carry, timestep):
        return (carry[0] + ~timestep.done, carry[1]), self.utterance


class Peeker(Parrot):
    is_oracle = True


def played(env, babblers, **settings):
    game = env.replace(partner=babblers[1], **settings)
    return jax.device_get(record(game, babblers[0], KEYS))[0]


@pytest.mark.parametrize("least", [3, 7])
def test_a_reserved_partner_refuses_just_the_deals_worth_too_little(env, babblers, least):
    history = played(env, babblers, partner_reservation=least, deadline=5)
    obs, game = history.timestep.obs, history.state.game
    assert (obs.turns_left[:, 0] + (obs.heard_length[:, 0] > 0) == 5)[~obs.choosing[:, 0]].all()

    # What the plain negotiator would have named, had the talk ended just before its answer.
    @jax.jit
    @jax.vmap
    @jax.vmap
    def named(state, carry, action):
        ended = state.game.after(action).replace(turns_left=jnp.int32(0))
        return babblers[1].act(KEYS[0], carry, env.view(ended, 1))[1][:3]

    before = jax.tree.map(lambda x: x[:, :-1], history.state)
    actions = record(
        env.replace(partner=babblers[1], partner_reservation=least, deadline=5), babblers[0], KEYS
    )[1]
    worths = (
        np.maximum(named(before, before.partner_carry, actions), 0) * game.values[:, 1:, 1]
    ).sum(-1)
    answers = (obs.heard_length[:, 1:] > 0) & ~obs.choosing[:, :-1]
    refusals = (obs.heard[..., :4] == env.utterance("no . i need")[:4]).all(-1)
    np.testing.assert_array_equal(refusals[:, 1:][answers], worths[answers] < least)
    assert 0.05 < refusals[:, 1:][answers].mean() < 0.95 and not refusals[:, 0].any()

    shares = history.state.shares[:, -1, 1]
    walks, points = (shares < 0).all(1), (shares * game.values[:, 0, 1]).sum(1)
    assert (walks | (points >= least)).all() and 0 < walks.mean() < 1


def test_with_no_reservation_the_partner_is_the_plain_negotiator(env, babblers):
    history = played(env, babblers)
    opens = history.timestep.obs.heard_length[:, 0] > 0
    assert (history.timestep.obs.turns_left[~opens, 0] == env.max_utterances).all()
    assert (
        not (history.timestep.obs.heard[..., :4] == env.utterance("no . i need")[:4]).all(-1).any()
    )
    points = (history.state.shares[:, -1, 1] * history.state.game.values[:, 0, 1]).sum(1)
    assert (points == 0).any() and jd.make("negotiation").new_game(KEYS[0])[0].turns_left == 20


def test_a_game_draws_one_member_and_only_an_oracle_peeks(env):
    lines = ["deal", "no deal", "hello"]
    kinds = zip((Parrot, Parrot, Peeker), lines, strict=True)
    members = [kind(env.utterance(line)) for kind, line in kinds]
    ours = Parrot(env.utterance("i want the hats"))
    history = jax.device_get(record(env.replace(partner=Population(members)), ours, KEYS))[0]
    obs, carry = history.timestep.obs, history.state.partner_carry
    drawn = carry.member[:, -1]
    assert stats.chisquare(np.bincount(drawn)).pvalue > 1e-3
    for number, (member, (turns, seen)) in enumerate(zip(members, carry.carries, strict=True)):
        heard = obs.heard[drawn == number][obs.heard_length[drawn == number] > 0]
        assert (heard == member.utterance).all()
        np.testing.assert_array_equal(turns[:, -1] > 0, drawn == number)
        assert (seen == (history.state.game.values[:, :, 0] if number == 2 else -1)).all()


@pytest.mark.medium
def test_a_member_plays_as_it_would_alone_under_the_tasks_settings(env, babblers):
    settings = {"partner_reservation": 4, "partner_temperature": 0.9}
    alone = played(env, babblers, **settings)
    among = played(env, [babblers[0], Population(babblers)], **settings)
    is_same = (alone.timestep.obs.heard == among.timestep.obs.heard).all((1, 2))
    drawn = among.state.partner_carry.member[:, -1] == 1
    assert is_same[drawn].all() and is_same[~drawn].mean() < 0.6
    np.testing.assert_array_equal(alone.reward[drawn], among.reward[drawn])


def test_a_person_is_told_the_reservation_value_and_held_to_it(env):
    chat = jd.Bargain(env.replace(partner_reservation=4), Parrot(env.utterance("deal")))
    assert "You need 4 points, within 6 turns" in chat.opening
    chat.reply("/done")
    with pytest.raises(jd.UsageError, match="worth 0 to you; take at least 4, or no deal"):
        chat.reply("nothing")
    assert "You chose no deal" in chat.reply("no deal")


def test_what_the_task_cannot_honour_is_refused(env, babbler):
    class Own(Negotiator):
        def act(self, key, carry, timestep):
            return super().act(key, carry, timestep)

    parrot, own = Parrot(env.utterance("deal")), Own(babbler.weights, babbler.net, env.vocabulary)
    for settings, cause in [
        ({"partner_reservation": 11}, "partner_reservation=11 is above"),
        ({"partner_reservation": 5, "partner": parrot}, "not a Parrot"),
        ({"partner_reservation": 5, "partner": own}, "not a Own"),
        ({"partner_reservation": 5, "partner": Population([babbler, parrot])}, "not a Parrot"),
        ({"partner_temperature": 1, "partner": Population([parrot])}, "no effect on a Parrot"),
        ({"deadline": 4}, "deadline needs a partner_reservation"),
        ({"partner_reservation": 5, "deadline": 30}, "beyond max_utterances=20"),
        ({"partner": Population([])}, "takes a list of policies"),
        ({"partner": Population(babbler)}, "takes a list of policies"),
        ({"partner": Population([babbler, "runs/other"])}, "expected a policy"),
        ({"partner": [babbler, babbler]}, "pass Population"),
    ]:
        with pytest.raises(jd.UsageError, match=cause):
            jd.make("negotiation", **settings)
    with pytest.raises(jd.UsageError, match="not a Own"):
        jd.evaluate(env.replace(partner_reservation=5), own, 4)
