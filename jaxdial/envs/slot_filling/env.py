"""The slot-filling environment: the user, the error model and the tracker, turn by turn."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import jax.numpy as jnp
from flax import struct

from jaxdial.core import Array, Key, Layout, TimeStep, hold_finished, select
from jaxdial.data import goals as goal_tables
from jaxdial.data.domain import Domain
from jaxdial.data.ontology import Ontology
from jaxdial.envs.slot_filling import actions, acts, goal, noise, text, tracker, user
from jaxdial.envs.slot_filling.acts import System, SystemAct
from jaxdial.envs.slot_filling.chat.live import LiveSlotFilling
from jaxdial.envs.slot_filling.habits import USERS, Habits
from jaxdial.envs.slot_filling.noise import ERROR_MODELS, ErrorModel
from jaxdial.envs.slot_filling.rule import Rule, Teacher
from jaxdial.envs.slot_filling.user import User
from jaxdial.ops.dice import Dice
from jaxdial.ops.fusion import computed_once
from jaxdial.ops.modes import in_default_modes
from jaxdial.ops.tracing import jit_by_class
from jaxdial.settings import Configurable, fixed, setting

TURN_REWARD, SUCCESS_REWARD = -1.0, 20.0


class State(struct.PyTreeNode):
    user: User
    character: tuple[Array, ...]  # the seed of the user's habits, cheaper to carry than they
    accent: Array  # see `noise.hear`
    system: SystemAct  # its last
    heard: noise.Heard  # of the user's answer to that
    tracker: tracker.Tracker
    turn: Array
    success: Array
    done: Array


class SlotFilling(Configurable):
    """Find the entity that the user wants, and answer their questions about it.

    The system's hello is free. After that each action costs 1, including the one that follows
    the user's bye and has no effect, and success pays 20.
    """

    domain: Domain = fixed()
    goals: goal_tables.Goals = fixed()
    family: str = fixed(static=True)
    number: int = fixed(default=0)  # within the family; a leaf, so that all share one program
    error_rate: float = setting(0.15, "chance that the first hypothesis is wrong", low=0, high=1)
    error_model: ErrorModel = setting("set1", "statistics of the hypotheses", named=ERROR_MODELS)
    masks: bool = setting(True, "forbid actions that make no sense yet")
    user: Habits = setting("standard", "the user's habits", named=USERS)

    max_turns: ClassVar[int] = 25
    default_budget: ClassVar[int] = 4_000

    @classmethod
    def of(cls, ontology: Ontology, family: str) -> Self:
        return cls(Domain.of(ontology), goal_tables.tabulate(ontology), family)

    @property
    def task(self) -> str:
        return f"{self.family}/{self.number}" if self.number else self.family

    @property
    def action_names(self) -> tuple[str, ...]:
        return actions.names(self.domain.ontology)

    @property
    def action_slots(self) -> tuple[int | None, ...]:
        """For each action, its slot's place in `obs.slots`, or None if it has no slot."""
        slots = range(self.domain.name_slot)
        return *(s for s in slots for _ in actions.SLOT_VERBS), *[None] * len(actions.OTHER_VERBS)

    @property
    def layout(self) -> Layout:
        """What decides the meaning of each input. A crowded slot's values have no fixed places."""
        ontology = self.domain.ontology
        crowded = [ontology.slots[slot] for slot in ontology.crowded]
        values = ((f"values of {s}", () if s in crowded else v) for s, v in ontology.listed)
        return ("columns", ontology.columns), *values

    def check(self) -> None:
        self.error_model.check()

    @jit_by_class
    @in_default_modes
    def reset(self, key: Key) -> tuple[State, TimeStep]:
        dice = Dice.of(key)
        character = dice.fork().seed
        habits, accent = self.user.draw(Dice(character)), computed_once(dice.uniform())
        person = user.begin(self.domain, self.goals, dice, habits)
        hello = SystemAct.bare(self.domain, System.HELLO)
        heard, tracked = self._listen(dice, accent, tracker.begin(self.domain), hello, person)
        no = jnp.bool_(False)
        state = State(person, character, accent, hello, heard, tracked, jnp.int32(0), no, no)
        return state, self._timestep(state, jnp.float32(0))

    @jit_by_class
    @in_default_modes
    def step(self, key: Key, state: State, action: Array | SystemAct) -> tuple[State, TimeStep]:
        """`action` is the number of a summary action, or a full act."""
        dice, habits = Dice.of(key), self.user.draw(Dice(state.character))
        system, tracked = action, state.tracker
        if not isinstance(system, SystemAct):
            system, tracked = self.expand(dice, tracked, state.system, system)

        is_over = (state.user.said.kind == acts.BYE) | (system.kind == System.BYE)
        person = user.respond(self.domain, dice, habits, state.user, system, state.system)
        person = computed_once(select(is_over, state.user, person))
        heard, tracked = self._listen(dice, state.accent, tracked, system, person)

        # The user still reacts to the last action, and that counts for success.
        done = is_over | (state.turn + 1 >= self.max_turns)
        success = done & ~jnp.array(list(goal.faults(self.domain, person.goal).values())).any()
        turn, success = state.turn + 1, computed_once(success)
        after = State(
            person, state.character, state.accent, system, heard, tracked, turn, success, done
        )
        reward = TURN_REWARD + SUCCESS_REWARD * success
        state, reward = hold_finished(state.done, state, after, reward)
        return state, self._timestep(state, reward)

    def expand(
        self, dice: Dice, tracked: tracker.Tracker, last: SystemAct, action: Array
    ) -> tuple[SystemAct, tracker.Tracker]:
        """The full act that a summary action stands for, and the tracker once it is chosen."""
        summary = tracked.summary
        move = actions.move_of(self.domain, summary, action)
        system = actions.compose(self.domain, dice, summary, move)
        tracked = tracked.replace(summary=actions.after(summary, move))
        return select(move.verb == actions.REPEAT, last, system), tracked

    def _listen(
        self,
        dice: Dice,
        accent: Array,
        tracked: tracker.Tracker,
        system: SystemAct,
        person: User,
    ) -> tuple[noise.Heard, tracker.Tracker]:
        domain, said = self.domain, person.said
        heard = noise.hear(domain, self.error_model, self.error_rate, dice, accent, said)
        return heard, tracker.update(domain, tracked, system, heard.hypotheses, heard.confidences)

    def _timestep(self, state: State, reward: Array) -> TimeStep:
        metrics = {"success": state.success, "overflow": state.user.overflow}
        metrics = {name: value.astype(jnp.float32) for name, value in metrics.items()}
        view = self.view(state.tracker)
        return view.replace(reward=reward, terminated=state.done, metrics=metrics)

    def view(self, tracked: tracker.Tracker) -> TimeStep:
        """The part of a timestep that needs no knowledge of the user."""
        return TimeStep(
            obs=tracker.observe(self.domain, tracked),
            action_mask=actions.mask(self.domain, tracked.summary, jnp.bool_(self.masks)),
            reward=jnp.float32(0),
            terminated=jnp.bool_(False),
            truncated=jnp.bool_(False),
            metrics={},
            info=tracked.summary,
        )

    def live(self) -> LiveSlotFilling:
        return LiveSlotFilling(self)

    def rule_policy(self) -> Rule:
        """PyDial's handcrafted policy."""
        return Rule(self.domain)

    def teacher(self) -> Teacher:
        """The rule policy in legal summary actions, for a learner to follow."""
        return Teacher(self.domain)

    def narrate(self, states: Sequence[State], actions: Sequence[Array]) -> Iterator[str]:
        return text.narrate(self.domain, states, self.max_turns)
