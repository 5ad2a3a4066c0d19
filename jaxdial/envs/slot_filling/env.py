"""The slot-filling environment: the user, the error model and the tracker, turn by turn."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import jax.numpy as jnp
from flax import struct

from jaxdial.chat.agent import Agent
from jaxdial.core import Array, Key, Layout, Policy, TimeStep, hold_finished, select
from jaxdial.envs.base import DialogueTask
from jaxdial.envs.slot_filling import act_text, acts, goal, summary_actions, tracker, user
from jaxdial.envs.slot_filling import error_model as noise
from jaxdial.envs.slot_filling import goal as goal_tables
from jaxdial.envs.slot_filling.acts import System, SystemAct
from jaxdial.envs.slot_filling.chat.session import LiveSlotFilling
from jaxdial.envs.slot_filling.database import Domain
from jaxdial.envs.slot_filling.error_model import ERROR_MODELS, ErrorModel
from jaxdial.envs.slot_filling.handcrafted import HandcraftedPolicy, Teacher
from jaxdial.envs.slot_filling.ontology import Ontology
from jaxdial.envs.slot_filling.user import User
from jaxdial.envs.slot_filling.user_params import USERS, UserParams
from jaxdial.settings import fixed, named_setting, setting
from jaxdial.workarounds.barrier import computed_once
from jaxdial.workarounds.jit import in_default_modes, jit_by_class
from jaxdial.workarounds.random import CounterRNG

TURN_REWARD, SUCCESS_REWARD = -1.0, 20.0


class State(struct.PyTreeNode):
    user: User
    character: tuple[Array, ...]  # the seed of the user's habits, cheaper to carry than they
    accent: Array  # see `noise.hear`
    system: SystemAct  # its last
    heard: noise.NBestList  # of the user's answer to that
    tracker: tracker.Tracker
    turn: Array
    success: Array
    done: Array


class SlotFilling(DialogueTask):
    """Find the entity that the user wants, and answer their questions about it.

    The system's hello is free. After that each action costs 1, including the one that follows
    the user's bye and has no effect, and success pays 20.
    """

    domain: Domain = fixed()
    goals: goal_tables.Goals = fixed()
    family: str = fixed(static=True)
    number: int = fixed(default=0)  # within the family; a leaf, so that all share one program
    error_rate: float = setting(0.15, "chance that the first hypothesis is wrong", low=0, high=1)
    error_model: ErrorModel = named_setting("set1", "statistics of the hypotheses", ERROR_MODELS)
    masks: bool = setting(True, "forbid actions that make no sense yet")
    user: UserParams = named_setting("standard", "the user's habits", USERS)

    max_turns: ClassVar[int] = 25

    @classmethod
    def of(cls, ontology: Ontology, family: str) -> Self:
        return cls(Domain.of(ontology), goal_tables.tabulate(ontology), family)

    @property
    def task(self) -> str:
        return f"{self.family}/{self.number}" if self.number else self.family

    @property
    def action_names(self) -> tuple[str, ...]:
        return summary_actions.names(self.domain.ontology)

    @property
    def action_slots(self) -> tuple[int | None, ...]:
        """For each action, its slot's place in `obs.slots`, or None if it has no slot."""
        slots = range(self.domain.name_slot)
        return *(s for s in slots for _ in summary_actions.SLOT_VERBS), *[None] * len(
            summary_actions.OTHER_VERBS
        )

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
        rng = CounterRNG.of(key)
        character = rng.fork().seed
        habits, accent = self.user.draw(CounterRNG(character)), computed_once(rng.uniform())
        person = user.begin(self.domain, self.goals, rng, habits)
        hello = SystemAct.bare(self.domain, System.HELLO)
        heard, tracked = self._listen(rng, accent, tracker.begin(self.domain), hello, person)
        no = jnp.bool_(False)
        state = State(person, character, accent, hello, heard, tracked, jnp.int32(0), no, no)
        return state, self._timestep(state, jnp.float32(0))

    @jit_by_class
    @in_default_modes
    def step(self, key: Key, state: State, action: Array | SystemAct) -> tuple[State, TimeStep]:
        """`action` is the number of a summary action, or a full act."""
        rng, habits = CounterRNG.of(key), self.user.draw(CounterRNG(state.character))
        system, tracked = action, state.tracker
        if not isinstance(system, SystemAct):
            system, tracked = self.expand(rng, tracked, state.system, system)

        is_over = (state.user.said.kind == acts.BYE) | (system.kind == System.BYE)
        person = user.respond(self.domain, rng, habits, state.user, system, state.system)
        person = computed_once(select(is_over, state.user, person))
        heard, tracked = self._listen(rng, state.accent, tracked, system, person)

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
        self, rng: CounterRNG, tracked: tracker.Tracker, last: SystemAct, action: Array
    ) -> tuple[SystemAct, tracker.Tracker]:
        """The full act that a summary action stands for, and the tracker once it is chosen."""
        summary = tracked.summary
        move = summary_actions.move_of(self.domain, summary, action)
        system = summary_actions.compose(self.domain, rng, summary, move)
        tracked = tracked.replace(summary=summary_actions.after(summary, move))
        return select(move.verb == summary_actions.REPEAT, last, system), tracked

    def _listen(
        self,
        rng: CounterRNG,
        accent: Array,
        tracked: tracker.Tracker,
        system: SystemAct,
        person: User,
    ) -> tuple[noise.NBestList, tracker.Tracker]:
        domain, said = self.domain, person.said
        heard = noise.corrupt(domain, self.error_model, self.error_rate, rng, accent, said)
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
            action_mask=summary_actions.mask(self.domain, tracked.summary, jnp.bool_(self.masks)),
            reward=jnp.float32(0),
            terminated=jnp.bool_(False),
            truncated=jnp.bool_(False),
            metrics={},
            info=tracked.summary,
        )

    def chat(self, policy: Policy, seed: int | None) -> Agent:
        return Agent(self, policy, seed or 0)

    def live(self) -> LiveSlotFilling:
        return LiveSlotFilling(self)

    def rule_policy(self) -> HandcraftedPolicy:
        """PyDial's handcrafted policy."""
        return HandcraftedPolicy(self.domain)

    def teacher(self) -> Teacher:
        """The rule policy in legal summary actions, for a learner to follow."""
        return Teacher(self.domain)

    def narrate(self, states: Sequence[State], actions: Sequence[Array]) -> Iterator[str]:
        return act_text.narrate(self.domain, states, self.max_turns)
