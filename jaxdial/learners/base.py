"""What the learners that play dialogues with a network have in common."""

import inspect
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from jaxdial.agents import dialogues, networks, own_actions
from jaxdial.agents.datasets import Dataset, Row
from jaxdial.agents.policies import BehaviourPolicy, Greedy, require_fit
from jaxdial.core import (
    Array,
    Key,
    Metrics,
    NetworkDefaults,
    Policy,
    PyTree,
    Stage,
    TimeStep,
    with_defaults,
)
from jaxdial.envs import hooks
from jaxdial.errors import UsageError
from jaxdial.learners import optimizers, probes
from jaxdial.learners.playing import Playing
from jaxdial.nets.gnn import GNN
from jaxdial.nets.mlp import MLP
from jaxdial.nets.nnx import NNX
from jaxdial.settings import fixed, named_setting, override, setting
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
EPSILON_START = "chance of a random action at first"
EPSILON_END = "chance of a random action in the end"
EPSILON_HORIZON = "dialogues from epsilon_start to epsilon_end"
EPSILON_PERIOD = "dialogues after which epsilon starts over; 0 never"
START_DIALOGUES = "dialogues that the weights of a start count as trained on; 0 treats them as new"
RULE_PROBABILITY = "chance at first that the rule policy leads a dialogue"
RULE_HORIZON = "dialogues over which rule_probability falls to 0"
_EXTRA = "extra:"  # marks a user's metrics until they meet the task's
_HOOKS: set[Any] = set()


def hook(method: F) -> F:
    """Marks a learner's own version of a method that users may replace."""
    _HOOKS.add(method)
    return method


class DialogueLearner(Playing):
    """The base class of the learners that play a dialogue task `env` with a network.

    It scores the policy, and has the parts that a method is made of. A new learner defines `init`,
    `update` and `policy`, as `Learner` describes them. `Imitation` and `DQN` also take `data`, a
    `Dataset` to learn from in place of playing. Their budgets then count updates.

    Example:
        >>> learner = jd.DQN(jd.make("zodiac"))
        >>> isinstance(learner, jd.DialogueLearner), learner.sized_net.outputs
        (True, 7)
    """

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

    # If it can learn from `data`: the settings of playing, each with a value that is then true.
    _of_playing: ClassVar[Mapping[str, Any] | None] = None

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
        super().check()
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
        if (
            type(net) is type(own)
            and type(own) in (MLP, GNN)
            and net.own_actions != own.own_actions
        ):
            if net.own_actions:
                raise UsageError("the network of start sees its own actions; set own_actions=true")
            plain = self.replace(net=self.net.clone(own_actions=False))
            return self._widened(plain, plain.adopt(policy))
        if net != own and not probes.compute_alike(net, own, policy.weights, self._probe()):
            raise UsageError("the weights of start do not fit: they are of another network")
        return policy.weights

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
        if encode and (type(net) in (MLP, GNN, NNX) or probes.takes_both_forms(net, self._probe())):
            return narrowed(encode(obs))
        return networks.init(net, random.key_of(0), obs, len(self.env.action_names))[1]

    def blank_turn(self) -> tuple[PyTree, Array]:
        """Zeros in the shape of an encoded observation and its action mask."""

        def first() -> tuple[PyTree, Array]:
            obs, mask = self._first_turn()
            return self.encoded(obs), mask

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(first))

    def play(self, key: Key, policy: Policy) -> tuple[dialogues.Dialogue, Array, Metrics]:
        """Plays an update's dialogues with `policy`, drawing them from `key`.

        Returns:
            Their histories [B, T + 1], their actions [B, T], and their mean outcome. A history has
            the `timestep` with its observation encoded, the policy's `carry`, and the `turns` so
            far. After a dialogue's end it repeats, and the actions mean nothing.
        """
        history, taken, outcome = self._recorded(key, policy, self.dialogues_per_update)

        def inputs(obs: PyTree, taken: Array) -> PyTree:
            obs = own_actions.at_each_turn(self.net, obs, taken, len(self.env.action_names))
            return jax.vmap(self.encoded)(obs)

        obs = jax.vmap(inputs)(history.timestep.obs, taken)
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

    def _head_start(self: Any, weights: PyTree) -> Array | None:
        """The updates that first `weights` count for, if there are any."""
        updates = self.start_dialogues // self.dialogues_per_update
        return jnp.int32(updates) if weights is not None and updates else None

    def _no_stages(self: Any, started: bool, strength: str) -> list[Stage]:
        """Refuses a cold start, of the setting named `strength`, that a start would skip."""
        if not started and self.start_dialogues and self._is_changed("start_dialogues"):
            raise UsageError("start_dialogues would have no effect without a start")
        is_asked = self._is_changed(strength) or self._is_changed("rule_horizon")
        is_over = started and self.rule_horizon <= self.start_dialogues
        if is_asked and is_over and getattr(self, strength) and self.data is None:
            raise UsageError(
                f"{strength} would have no effect: a start counts for {self.start_dialogues:,} "
                "dialogues, which is past rule_horizon; set start_dialogues=0"
            )
        return []

    def _history_turns(self) -> int | None:
        """How far back a loss's examples reach, if the network is recurrent."""
        turns = self.env.max_turns if self.data is None else self.data.max_turns
        return turns if networks.is_recurrent(self.sized_net) else None

    def _with_preset(self, settings: dict[str, Any]) -> Self:
        """A preset's `net.` settings are for an `MLP`. Any other network has its own `paper`."""
        if isinstance(self.net, MLP):
            return override(self, settings)
        own = {name: value for name, value in settings.items() if not name.startswith("net.")}
        return override(self.replace(net=with_defaults(self.net, NetworkDefaults).paper()), own)

    def _widened(self, plain: Self, weights: PyTree) -> PyTree:
        """Those of `plain`, which lacks `own_actions`, with zeros for these last of the inputs."""

        def widened(array: Array, old: Any, new: Any) -> np.ndarray:
            return np.pad(array, [(0, more) for more in np.subtract(new.shape, old.shape)])

        shapes = (jax.eval_shape(each.new_weights, random.key_of(0)) for each in (plain, self))
        return jax.tree.map(widened, weights, *shapes)

    def _first_turn(self) -> tuple[PyTree, Array]:
        """The network's input and the action mask at a first turn."""
        _, timestep = self.env.reset(random.key_of(0))
        obs = own_actions.at_first_turn(self.net, timestep.obs, len(self.env.action_names))
        return obs, timestep.action_mask

    def _probe(self) -> PyTree:
        return probes.made_up(jax.eval_shape(lambda: self._first_turn()[0]))

    def _stored(self, rows: Array) -> Row:
        """These `rows` of the data, with their observations encoded."""
        assert self.data is not None
        row = self.data.at(rows, self.net)
        return row.replace(obs=jax.vmap(self.encoded)(row.obs))

    def _penalty(self, weights: PyTree) -> Array | float:
        penalty = with_defaults(self.sized_net, NetworkDefaults).penalty
        return in_default_modes(penalty)(weights) if callable(penalty) else 0.0


@in_default_modes
def linear(start: float, end: float, progress: Array | float) -> Array:
    """A schedule that reaches `end` at a progress of 1, and stays there."""
    return end + (start - end) * jnp.maximum(1 - progress, 0)


def age(step: Array, head_start: Array | None) -> Array:
    """The updates that some weights have had, with those that their start counts for."""
    return step if head_start is None else step + head_start


def epsilon(learner: Any, played: Array) -> Array:
    """The chance of a random action after so many dialogues, by the settings of `learner`."""
    since = jnp.where(learner.epsilon_period > 0, jnp.mod(played, learner.epsilon_period), played)
    return linear(learner.epsilon_start, learner.epsilon_end, since / learner.epsilon_horizon)


def turns(tree: PyTree) -> PyTree:
    """Dialogues [B, T, ...] as one list of turns [B * T, ...]."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)
