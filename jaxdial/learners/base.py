"""What the learners that play dialogues with a network have in common."""

import dataclasses
import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from jaxdial.agents import dialogues, evaluation, networks
from jaxdial.agents.datasets import Dataset
from jaxdial.agents.policies import BehaviourPolicy, Greedy, require_fit
from jaxdial.core import (
    Array,
    Env,
    Key,
    Metrics,
    NetworkDefaults,
    Policy,
    PyTree,
    TimeStep,
    with_defaults,
)
from jaxdial.envs import hooks
from jaxdial.envs.base import DialogueTask, as_dialogue
from jaxdial.errors import UsageError
from jaxdial.learners import optimizers
from jaxdial.nets.gnn import GNN
from jaxdial.nets.mlp import MLP
from jaxdial.nets.nnx import NNX
from jaxdial.ops import actions
from jaxdial.settings import Configurable, fixed, named_setting, override, setting
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes, narrowed

F = TypeVar("F")
NETWORKS = {  # by the names that `net` takes and `load` knows
    "mlp": MLP(),
    "gnn": GNN(),
    "gru": MLP((128,), gru_size=64),
    "gnn-gru": GNN(gru_size=16),
}
# Descriptions of the settings to which learners give defaults of their own.
DIALOGUES_PER_UPDATE = "dialogues that are played side by side before each round of learning"
LEARNING_RATE = "the optimizer's step size"
WEIGHT_DECAY = "how fast the weight matrices shrink, decoupled from the gradient as in AdamW"
DISCOUNT = "the factor on the next turn's value, gamma"
REWARD_SCALE = "the factor on rewards before they are learnt from"
TEMPERATURE = "what the network's outputs are divided by before the softmax"
GRADIENT_STEPS = "gradient steps in each update"
AVERAGE_RATE = "least step per update of the running mean of weights that the policy uses; 1 copies"
_EXTRA = "extra:"  # marks a user's metrics until they meet the task's
_HOOKS: set[Any] = set()


def hook(method: F) -> F:
    """Marks a learner's own version of a method that users may replace."""
    _HOOKS.add(method)
    return method


class DialogueLearner(Configurable):
    """The base class of the learners that play a dialogue task `env` with a network.

    It scores the policy, and has the parts that a method is made of. A new learner defines `init`,
    `update` and `policy`, as `Learner` describes them. `Imitation` and `DQN` also take `data`, a
    `Dataset` to learn from in place of playing. Their budgets then count updates.

    Example:
        >>> learner = jd.DQN(jd.make("zodiac"))
        >>> isinstance(learner, jd.DialogueLearner), learner.sized_net.outputs
        (True, 7)
    """

    env: Env
    net: nn.Module = named_setting(
        "mlp",
        "the network: a name, a linen module, or an `NNX`",
        NETWORKS,
        static=True,
        expected="a name, an instance of a linen module, or jd.NNX(the class of an NNX module)",
    )
    dialogues_per_update: int = setting(10, DIALOGUES_PER_UPDATE, low=1, static=True)
    optimizer: optimizers.Optimizer = optimizers.setting("adam")
    learning_rate: float = setting(1e-3, LEARNING_RATE, low=0)
    weight_decay: float = setting(0.0, WEIGHT_DECAY, low=0)
    data: Dataset | None = fixed(default=None, kw_only=True)

    action_kinds: ClassVar[tuple[str, ...]] = ("choice",)  # that it can learn
    tuned_as: ClassVar[str] = ""  # the name under which a task may have `learner_settings` for it
    # If it can learn from `data`: the settings of playing, each with a value that is then true.
    _of_playing: ClassVar[Mapping[str, Any] | None] = None

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls, *args, **keywords)
        names = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        vars(self)["_left_out"] = set(names[len(args) :]) - keywords.keys()
        return self

    def __post_init__(self) -> None:
        """A setting that was left out takes the task's tuned value, if it has one."""
        super().__post_init__()
        if (left_out := vars(self).pop("_left_out", None)) and not isinstance(self.env, type):
            tuned = self._task_settings().items()
            own = {name: value for name, value in tuned if name.partition(".")[0] in left_out}
            vars(self).update(vars(override(self, own)))

    def _task_settings(self) -> dict[str, Any]:
        """Without those to which a subclass gives defaults of its own."""
        owner: Any = next(kind for kind in type(self).__mro__ if "tuned_as" in vars(kind))
        fields = owner.__dataclass_fields__.items()
        redefined = {name for name, field in fields if self.__dataclass_fields__[name] is not field}
        tuned = with_defaults(self.env, DialogueTask).learner_settings(self.tuned_as)
        return {n: value for n, value in tuned.items() if n.partition(".")[0] not in redefined}

    def _is_changed(self, name: str) -> bool:
        """Whether a setting differs from its default on this task."""
        default = self._task_settings().get(name, getattr(type(self), name))
        return getattr(self, name) != default

    @property
    def unit(self) -> str:
        """What a budget counts: dialogues, or with `data`, updates."""
        return "dialogues" if self.data is None else "updates"

    @property
    def units_per_update(self) -> int:
        """How much of the budget one update spends."""
        return self.dialogues_per_update if self.data is None else 1

    @property
    def default_budget(self) -> int:
        """The budget when none is given, which the task decides."""
        dialogues = self._task.default_budget
        return dialogues if self.data is None else -(-dialogues // self.dialogues_per_update)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """This learner with `settings` by dotted name.

        `data` may be the file of a `Dataset`, or "corpus" for the task's own human dialogues.
        """
        own = override(self, {name: value for name, value in settings.items() if name != "data"})
        data = settings.get("data", self.data)
        if isinstance(data, str) and data == "corpus":
            data = own._task.corpus()
        is_file = isinstance(data, str | os.PathLike)
        return own.replace(data=Dataset.load(data, own.env) if is_file else data)

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        self._task.check()
        if self._kind not in map(actions.kind, self.action_kinds):
            raise UsageError(
                f"{type(self).__name__} cannot learn {self._task.task}, whose action_kind is "
                f"{self._task.action_kind!r}; PPO, A2C and imitation can"
            )
        for name, kind in itertools.product(self.__dataclass_fields__, type(self).__mro__):
            if inspect.isfunction(vars(kind).get(name)) and name not in inspect.get_annotations(
                kind
            ):
                raise UsageError(f"{kind.__name__} has a method called {name}; rename the setting")
        members = inspect.getmembers(type(self), inspect.isfunction)
        hooks.require_no_slip(type(self), [name for name, method in members if method in _HOOKS])
        self.greedy_policy(None)  # A network refuses a task that it does not suit.
        changed = {
            "learning_rate": self._is_changed("learning_rate"),
            "weight_decay": self.weight_decay != 0 and self._is_changed("weight_decay"),
        }
        optimizers.check(self.optimizer, [name for name in changed if changed[name]])
        if self.data is not None:
            self._check_data(self.data)

    def _check_data(self, data: Dataset) -> None:
        if self._of_playing is None:
            raise UsageError(f"{type(self).__name__} cannot learn from data; Imitation and DQN can")
        if not isinstance(data, Dataset):
            raise UsageError("data must come from jd.collect, jd.Dataset.of or jd.Dataset.load")
        data.require_fit(self.env)
        data.require_made_by(self.env, "observation")
        first = jax.tree.map(lambda x: x[0, 0], data.actions)
        if not self._kind.fits(first, len(self.env.action_names)):
            raise UsageError(
                f"the actions of this data are not {self._kind.described}; "
                "in place of the rule policy, collect from env.teacher()"
            )
        for name, idle in {"dialogues_per_update": None, **self._of_playing}.items():
            if self._is_changed(name) and getattr(self, name) != idle:
                raise UsageError(f"{name} would have no effect, since with data nothing is played")

    def adopt(self, policy: Any) -> PyTree:
        """The weights of `policy`, if they compute here what they did there."""
        if not isinstance(policy, Greedy):
            return policy.weights
        require_fit(self.env, policy)
        net, own = with_defaults(policy.net, NetworkDefaults).for_env(self.env), self.sized_net
        if net != own and not _compute_alike(net, own, policy.weights, self._probe()):
            raise UsageError("the weights of start do not fit: they are of another network")
        return policy.weights

    def trial(self, key: Key, policy: Policy, size: int) -> Metrics:
        """The outcomes of `size` dialogues of `policy`, drawn from `key`."""
        return dialogues.play(self.env, policy, key, size)

    def held_out(self) -> Self:
        """This learner with the task of its final evaluation."""
        return self.replace(env=self._task.held_out().as_given)

    def score(self, outcomes: Metrics) -> dict[str, float]:
        """The mean and standard error of each of a trial's `outcomes`."""
        return evaluation.summarise(outcomes, self._task.ratios)

    # The parts of a method.

    @property
    def sized_net(self) -> nn.Module:
        """The network, with an output for each of the task's actions."""
        return with_defaults(self.net, NetworkDefaults).for_env(self.env)

    @property
    def built_optimizer(self) -> optax.GradientTransformation:
        """The optimizer, with its learning rate and weight decay."""
        return optimizers.build(self.optimizer, self.learning_rate, self.weight_decay)

    def new_weights(self, key: Key) -> PyTree:
        """First weights for the network, drawn from `key`."""
        obs, mask = self.blank_turn()
        return networks.init(self.sized_net, key, obs, len(mask))[0]

    def net_outputs(self, weights: PyTree, obs: PyTree, key: Key | None = None) -> Array:
        """The outputs [A] of the network with these `weights`, for the `obs` of a loss's example.

        With a `key`, the network draws its noise and dropout.
        """
        return self.greedy_policy(weights).values(obs, key)

    def greedy_policy(self, weights: PyTree) -> Greedy:
        """The policy that takes the best action of the network with these `weights`."""
        return Greedy.of(self.env, self.sized_net, weights)

    def encoded(self, obs: PyTree) -> PyTree:
        """One `obs` as it is stored: in the form that the network reads, where that is safe."""
        net = self.sized_net
        encode = with_defaults(net, NetworkDefaults).encode
        if encode and (type(net) in (MLP, GNN, NNX) or _takes_both_forms(net, self._probe())):
            return narrowed(encode(obs))
        return networks.init(net, random.key_of(0), obs, len(self.env.action_names))[1]

    def blank_turn(self) -> tuple[PyTree, Array]:
        """Zeros in the shape of an encoded observation and its action mask."""

        def first() -> tuple[PyTree, Array]:
            _, timestep = self.env.reset(random.key_of(0))
            return self.encoded(timestep.obs), timestep.action_mask

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(first))

    def play(self, key: Key, policy: Policy) -> tuple[dialogues.Dialogue, Array, Metrics]:
        """Plays an update's dialogues with `policy`, drawing them from `key`.

        Returns:
            Their histories [B, T + 1], their actions [B, T], and their mean outcome. A history has
            the `timestep` with its observation encoded, the policy's `carry`, and the `turns` so
            far. After a dialogue's end it repeats, and the actions mean nothing.
        """
        keys = random.split(key, self.dialogues_per_update)
        history, taken = dialogues.record(self.env, policy, keys)
        obs = jax.vmap(jax.vmap(self.encoded))(history.timestep.obs)
        outcome = jax.tree.map(lambda x: x[:, -1].mean(), history.outcome())
        return history.replace(timestep=history.timestep.replace(obs=obs)), taken, outcome

    def descend(
        self,
        loss: Callable[[PyTree, Array], tuple[Array, Metrics]],
        steps: Array | int,
        weights: PyTree,
        optimizer_state: optax.OptState,
    ) -> tuple[PyTree, optax.OptState, Metrics]:
        """Takes so many gradient `steps` from these `weights` and this `optimizer_state`.

        `loss(weights, step)` gives a number, and a dict of metrics that are numbers or arrays of
        one shape.

        Returns:
            The new weights and optimizer state, and the metrics' means. Those include the `loss`,
            and the last step's `gradient_norm`.
        """
        optimizer = self.built_optimizer
        return optimizers.descend(lambda _: optimizer, loss, steps, weights, optimizer_state)

    # What the built-in learners share. They define the hooks, and `_terms` for their own `loss`.

    def _is_replaced(self, name: str) -> bool:
        return getattr(type(self), name) not in _HOOKS

    def _hooked(self, name: str, *arguments: PyTree) -> Any:
        """What a hook returns. One that cannot be called or traced gets a line with the fix."""
        method, title = getattr(self, name), f"{type(self).__name__}.{name}"
        try:
            inspect.signature(method).bind(*arguments)
        except TypeError:
            versions = (vars(kind).get(name) for kind in type(self).__mro__)
            ours: Any = next(each for each in versions if each in _HOOKS)
            wanted = ", ".join(inspect.signature(ours).parameters)
            raise UsageError(f"{title} has other arguments; write {name}({wanted})") from None
        try:
            return method(*arguments)
        except hooks.TRACING_ERRORS as error:
            raise UsageError(f"{title} fails: {hooks.TRACED}") from error

    def _assess(self: Any, *arguments: PyTree) -> tuple[Array, Metrics]:
        """The loss and metrics of one example, from the `arguments` of `loss`."""
        loss, metrics = self._terms(*arguments)
        if self._is_replaced("loss"):  # The compiler merges what it has in common with the terms.
            loss = self._hooked("loss", *arguments)
        extra = self._hooked("extra_metrics", *arguments)
        if not isinstance(extra, Mapping) or not all(isinstance(name, str) for name in extra):
            raise UsageError("extra_metrics must return a dict of numbers by name")
        for name in extra.keys() & {*metrics, "loss", "gradient_norm"}:
            raise UsageError(f"{name} is logged already; rename it in extra_metrics")
        for name, value in {"loss": loss, **extra}.items():
            if not isinstance(value, int | float | np.generic | Array) or np.ndim(value):
                raise UsageError(f"{name} must be one number, for the one turn that it is given")
        return loss, {_EXTRA + name: jnp.float32(value) for name, value in extra.items()} | metrics

    def _logged(self, outcome: Metrics, learnt: Metrics) -> Metrics:
        """An update's metrics. The task's keep their names, except for `loss`."""
        for name in (name for name in outcome if _EXTRA + name in learnt):
            raise UsageError(f"{name} is logged already; rename it in extra_metrics")
        named = {name.removeprefix(_EXTRA): value for name, value in learnt.items()}
        return named | outcome | {"loss": learnt["loss"]}

    def _behaviour(self, weights: PyTree, played: Array, *settings: Any) -> BehaviourPolicy:
        """With these `settings` of a `BehaviourPolicy`, and with `explore` if it is a user's."""
        explore = jax.tree_util.Partial(type(self)._explored, self, played)
        own = explore if self._is_replaced("explore") else None
        return BehaviourPolicy(self.greedy_policy(weights), *settings).replace(explore=own)

    def _explored(
        self: Any, played: Array, key: Key, outputs: Array, timestep: TimeStep
    ) -> tuple[Array, Array | None]:
        return self._hooked("explore", key, outputs, timestep, played), None

    def _history_turns(self) -> int | None:
        """How far back a loss's examples reach, if the network is recurrent."""
        turns = self.env.max_turns if self.data is None else self.data.max_turns
        return turns if networks.is_recurrent(self.sized_net) else None

    @property
    def _task(self) -> DialogueTask:
        return as_dialogue(self.env)

    @property
    def _kind(self) -> actions.Kind:
        return actions.kind(self._task.action_kind)

    @property
    def _teacher(self) -> Policy | None:
        return self._task.teacher()

    def _with_preset(self, settings: dict[str, Any]) -> Self:
        """A preset's `net.` settings are for an `MLP`. Any other network has its own `paper`."""
        if isinstance(self.net, MLP):
            return override(self, settings)
        own = {name: value for name, value in settings.items() if not name.startswith("net.")}
        return override(self.replace(net=with_defaults(self.net, NetworkDefaults).paper()), own)

    def _check_cold_start(self, strength: str) -> None:
        """Says if there is no teacher, unless the setting named `strength` is zero."""
        value = getattr(self, strength)
        if isinstance(value, jax.core.Tracer) or not value or self._teacher is not None:
            return
        lack = f"{type(self.env).__name__} has no rule_policy()"
        for name in (strength, "rule_horizon"):
            if self._is_changed(name):
                raise UsageError(f"{name} would have no effect: {lack}; set {strength}=0")
        warnings.warn(
            f"{lack} to start from, so {type(self).__name__} may never find a success; "
            f"give it one, or set {strength}=0 if exploring will do",
            stacklevel=1,
        )

    def _probe(self) -> PyTree:
        """A made-up observation to try a user's network on, with numbers from 0 to 1."""
        draw = np.random.RandomState(0).random_sample

        def made_up(like: jax.ShapeDtypeStruct) -> np.ndarray:
            values = np.asarray(draw(like.shape))
            is_float = jax.dtypes.issubdtype(like.dtype, np.floating)
            return (values if is_float else values > 0.5).astype(like.dtype)

        shapes = jax.eval_shape(lambda: self.env.reset(random.key_of(0))[1].obs)
        return jax.tree.map(made_up, shapes)

    def _penalty(self, weights: PyTree) -> Array | float:
        penalty = with_defaults(self.sized_net, NetworkDefaults).penalty
        return in_default_modes(penalty)(weights) if callable(penalty) else 0.0


@in_default_modes
def linear(start: float, end: float, progress: Array | float) -> Array:
    """A schedule that reaches `end` at a progress of 1, and stays there."""
    return end + (start - end) * jnp.maximum(1 - progress, 0)


def turns(tree: PyTree) -> PyTree:
    """Dialogues [B, T, ...] as one list of turns [B * T, ...]."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


@in_default_modes
def _compute_alike(first: nn.Module, second: nn.Module, weights: PyTree, obs: PyTree) -> bool:
    """Whether two networks give the same outputs with these weights."""
    try:
        return _close(_outputs(first, weights, obs), _outputs(second, weights, obs))
    except Exception:  # One of them cannot take this observation, and may say so in any way.
        return False


@in_default_modes
def _takes_both_forms(net: nn.Module, obs: PyTree) -> bool:
    """Whether `net.encode` needs no weights, and applying it beforehand changes no output."""
    with jax.ensure_compile_time_eval():
        try:
            encoded = net.encode(obs)
            weights, _ = networks.init(net, random.key_of(0), obs, None)
            return _close(_outputs(net, weights, obs), _outputs(net, weights, encoded))
        except Exception:  # An ordinary method of that name may fail in any way.
            return False


def _outputs(net: nn.Module, weights: PyTree, obs: PyTree) -> Array:
    """At a first turn and, so that its memory counts too, at a second."""
    first, memory = networks.apply(net, weights, obs, networks.initial_memory(net, obs))
    return (
        first if memory is None else jnp.append(first, networks.apply(net, weights, obs, memory)[0])
    )


def _close(first: PyTree, second: PyTree) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return np.allclose(first, second, rtol=0, atol=1e-5 * abs(first).max(), equal_nan=True)
