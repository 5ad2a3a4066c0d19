"""The zodiac task: collect two signs and call an analysis service on them."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, TimeStep, hold_finished, require_actions
from jaxdial.envs import zodiac_words
from jaxdial.envs.speech import Live
from jaxdial.envs.zodiac_words import SIGNS
from jaxdial.ops import draws
from jaxdial.ops.choice import index_below
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import Configurable, setting

# The first six are the steps of the task, in order.
GREET, REQUEST_SIGN, ANALYSE_ONE, REQUEST_PARTNER, ANALYSE_COUPLE, CLOSE, QUIT = range(7)
ACTIONS = (
    "greet", "request_sign", "analyse_one", "request_partner_sign", "analyse_couple", "close",
    "quit",
)  # fmt: skip
SILENT, ACKNOWLEDGE, ANSWER, OFF_TOPIC, CONFUSED, LEAVE = range(6)


class State(struct.PyTreeNode):
    signs: Array  # [2], the user's and the partner's
    stage: Array  # how many steps of the task are complete
    reply: Array  # the user's last act
    turn: Array
    mistakes: Array
    done: Array


def known_signs(state: State) -> dict[str, str]:
    """Those that the system has been told."""
    steps = {"sign": REQUEST_SIGN, "partner_sign": REQUEST_PARTNER}
    told = zip(steps.items(), state.signs.tolist(), strict=True)
    return {slot: SIGNS[sign] for (slot, step), sign in told if state.stage > step}


class Zodiac(Configurable):
    """Greet, ask the user's sign, analyse it, ask the partner's, analyse the couple, close.

    In each state one action is right: `quit` once the user has asked to leave, and otherwise
    the next step. A wrong `close` or `quit` ends the dialogue; any other wrong action wastes a
    turn. Success is a right `close`.

    The observation is 12 numbers: the five steps completed, the user's last act (one-hot of
    six), and the share of the turns used.
    """

    off_topic_rate: float = setting(0.2, "chance that a question gets no sign", low=0, high=1)
    leave_rate: float = setting(0.02, "chance per turn that the user asks to leave", low=0, high=1)
    masks: bool = setting(False, "mask the actions whose preconditions fail")
    step_cost: float = setting(1.0, "cost of a right action", low=0)
    mistake_cost: float = setting(10.0, "cost of a wrong action", low=0)
    success_reward: float = setting(40.0, "reward for a right close")
    max_turns: int = setting(20, "actions before the dialogue fails", low=1, high=1000, static=True)

    task: ClassVar[str] = "zodiac"
    action_names: ClassVar[tuple[str, ...]] = ACTIONS
    default_budget: ClassVar[int] = 1_000

    @jit_by_class
    @in_default_modes
    def reset(self, key: Key) -> tuple[State, TimeStep]:
        signs, zero = index_below(draws.uniform(key, (2,)), len(SIGNS)), jnp.int32(0)
        state = State(signs, zero, jnp.int32(SILENT), zero, zero, jnp.bool_(False))
        return state, self._timestep(state, jnp.float32(0))

    @jit_by_class
    @in_default_modes
    def step(self, key: Key, state: State, action: Array) -> tuple[State, TimeStep]:
        off_topic_draw, leave_draw = draws.uniform(key, (2,))
        is_off_topic, leaves = off_topic_draw < self.off_topic_rate, leave_draw < self.leave_rate
        return self.advance(state, action, is_off_topic, leaves)

    @jit_by_class
    @in_default_modes
    def advance(
        self, state: State, action: Array, is_off_topic: Array, leaves: Array
    ) -> tuple[State, TimeStep]:
        """A step, given whether the user's reply lacks a sign and whether it asks to leave."""
        leaving = state.reply == LEAVE
        right = action == jnp.where(leaving, QUIT, state.stage)
        asks = (action == REQUEST_SIGN) | (action == REQUEST_PARTNER)
        ends = (action == CLOSE) | (action == QUIT)
        reply = jnp.select(
            [
                leaving,
                ends,
                leaves,
                ~right,
                asks & is_off_topic,
                asks,
            ],
            [LEAVE, SILENT, LEAVE, CONFUSED, OFF_TOPIC, ANSWER],
            ACKNOWLEDGE,
        ).astype(jnp.int32)
        next_state = state.replace(
            stage=state.stage + (right & ~leaving & (~asks | (reply == ANSWER))),
            reply=reply,
            turn=state.turn + 1,
            mistakes=state.mistakes + ~right,
            done=ends | (state.turn + 1 >= self.max_turns),
        )
        reward = jnp.select(
            [~right, action == CLOSE], [-self.mistake_cost, self.success_reward], -self.step_cost
        )
        state, reward = hold_finished(state.done, state, next_state, reward)
        return state, self._timestep(state, reward)

    def _timestep(self, state: State, reward: Array) -> TimeStep:
        completed, leaving = state.stage > jnp.arange(CLOSE), state.reply == LEAVE
        obs = [completed, state.reply == jnp.arange(LEAVE + 1), state.turn[None] / self.max_turns]
        possible = jnp.array(
            [
                True,
                True,
                completed[REQUEST_SIGN],
                True,
                completed[REQUEST_PARTNER],
                completed[ANALYSE_COUPLE],
                leaving,
            ]
        )
        metrics = {"success": state.stage > CLOSE, "user_left": leaving, "mistakes": state.mistakes}
        return TimeStep(
            obs=jnp.concatenate(obs, dtype=jnp.float32),
            action_mask=possible | jnp.logical_not(self.masks),
            reward=reward,
            terminated=state.done,
            truncated=jnp.bool_(False),
            metrics={name: value.astype(jnp.float32) for name, value in metrics.items()},
        )

    def rule_policy(self) -> "ZodiacRule":
        return ZodiacRule()

    def live(self) -> Live:
        from jaxdial.envs.zodiac_live import LiveZodiac  # which builds on this module

        return LiveZodiac(self)

    def narrate(self, states: Sequence[State], actions: Sequence[Array]) -> Iterator[str]:
        own, partner = (SIGNS[sign] for sign in states[0].signs)
        yield f"goal:   a reading for the {own} and the {partner}"
        for before, action, after in zip(states, actions, states[1:], strict=False):
            sentence = zodiac_words.sentence(ACTIONS[action], known_signs(before))
            verdict = ", wrong" if after.mistakes > before.mistakes else ""
            yield f"system: {sentence} [{ACTIONS[action]}{verdict}]"
            if action not in (CLOSE, QUIT):
                yield (
                    "user:   "
                    + {
                        ACKNOWLEDGE: "Hi." if action == GREET else "I see.",
                        ANSWER: f"The {own if action == REQUEST_SIGN else partner}.",
                        OFF_TOPIC: "The cat, I think.",
                        CONFUSED: "Sorry, what?",
                        LEAVE: "I have to go.",
                    }[int(after.reply)]
                )


class ZodiacRule(struct.PyTreeNode):
    """Quits when the user asks to leave, and otherwise takes the next step."""

    def init(self, timestep: TimeStep) -> None:
        require_actions(timestep, len(ACTIONS))

    def act(self, key: Key, carry: None, timestep: TimeStep) -> tuple[None, Array]:
        stage = timestep.obs[:CLOSE].sum().astype(jnp.int32)
        return None, jnp.where(timestep.obs[CLOSE + LEAVE] > 0, QUIT, stage)
