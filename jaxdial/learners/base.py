"""What the learners that play dialogues with a network have in common."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from jaxdial.agents import dialogues, evaluation
from jaxdial.agents.policies import Greedy, require_fit
from jaxdial.core import Array, Env, Key, Metrics, NetworkDefaults, Policy, PyTree, with_defaults
from jaxdial.envs.base import DialogueTask, as_dialogue
from jaxdial.errors import UsageError
from jaxdial.learners import optimizers
from jaxdial.nets.gnn import GNN
from jaxdial.nets.mlp import MLP
from jaxdial.ops import actions
from jaxdial.settings import Configurable, named_setting, override, setting
from jaxdial.workarounds import random
from jaxdial.workarounds.modes import in_default_modes, narrowed

NETWORKS = {"mlp": MLP(), "gnn": GNN()}  # by the names that `net` takes and `load` knows
# Descriptions of the settings to which learners give defaults of their own.
DIALOGUES_PER_UPDATE = "dialogues that are played side by side before each round of learning"
LEARNING_RATE = "the optimizer's step size"
WEIGHT_DECAY = "how fast the weight matrices shrink, decoupled from the gradient as in AdamW"
DISCOUNT = "the factor on the next turn's value, gamma"
REWARD_SCALE = "the factor on rewards before they are learnt from"
TEMPERATURE = "what the network's outputs are divided by before the softmax"
GRADIENT_STEPS = "gradient steps in each update"
AVERAGE_RATE = "least step per update of the running mean of weights that the policy uses; 1 copies"


class DialogueLearner(Configurable):
    """A learner's task, network and optimizer, and how it plays and is scored.

    `core.NetworkDefaults` declares what a network may have beside `__call__`.
    """

    env: Env
    net: nn.Module = named_setting(
        "mlp", "the network: a name, or a linen module of your own", NETWORKS, static=True
    )
    dialogues_per_update: int = setting(10, DIALOGUES_PER_UPDATE, low=1, static=True)
    optimizer: optimizers.Optimizer = optimizers.setting("adam")
    learning_rate: float = setting(1e-3, LEARNING_RATE, low=0)
    weight_decay: float = setting(0.0, WEIGHT_DECAY, low=0)

    unit: ClassVar[str] = "dialogues"
    action_kinds: ClassVar[tuple[str, ...]] = ("choice",)  # that it can learn
    tuned_as: ClassVar[str] = ""  # the name under which a task may have `learner_settings` for it

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls, *args, **keywords)
        later = dataclasses.fields(cls)[len(args) :]
        vars(self)["_left_out"] = {field.name for field in later} - keywords.keys()
        return self

    def __post_init__(self) -> None:
        """A setting that was left out takes the task's tuned value, if it has one."""
        super().__post_init__()
        if left_out := vars(self).pop("_left_out", None):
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
    def units_per_update(self) -> int:
        """The dialogues of one update."""
        return self.dialogues_per_update

    @property
    def default_budget(self) -> int:
        """The dialogues to train on when no budget is given, which the task decides."""
        return self._task.default_budget

    def check(self) -> None:
        """Refuses settings that do not go together, or that do not suit the task."""
        self._task.check()
        if self._kind not in map(actions.kind, self.action_kinds):
            raise UsageError(
                f"{type(self).__name__} cannot learn {self._task.task}, whose action_kind is "
                f"{self._task.action_kind!r}; PPO, A2C and imitation can"
            )
        self._greedy(None)  # A network refuses a task that it does not suit.
        changed = {
            "learning_rate": self._is_changed("learning_rate"),
            "weight_decay": self.weight_decay != 0 and self._is_changed("weight_decay"),
        }
        optimizers.check(self.optimizer, [name for name in changed if changed[name]])

    def adopt(self, policy: Any) -> PyTree:
        """The weights of `policy`, if they compute here what they did there."""
        if not isinstance(policy, Greedy):
            return policy.weights
        require_fit(self.env, policy)
        net = with_defaults(policy.net, NetworkDefaults).for_env(self.env)
        if net != self._net and not _compute_alike(net, self._net, policy.weights, self._probe()):
            raise UsageError("the weights of start do not fit: they are of another network")
        return policy.weights

    def trial(self, key: Key, policy: Policy, size: int) -> Metrics:
        """The outcomes of `size` dialogues of `policy`, drawn from `key`."""
        return dialogues.play(self.env, policy, key, size)

    def held_out(self) -> Self:
        """This learner with the task of its final evaluation."""
        return self.replace(env=self._task.held_out().unwrapped)

    def score(self, outcomes: Metrics) -> dict[str, float]:
        """The mean and standard error of each of a trial's `outcomes`."""
        return evaluation.summarise(outcomes)

    @property
    def _task(self) -> DialogueTask:
        return as_dialogue(self.env)

    @property
    def _kind(self) -> actions.Kind:
        return actions.kind(self._task.action_kind)

    @property
    def _net(self) -> nn.Module:
        return with_defaults(self.net, NetworkDefaults).for_env(self.env)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optimizers.build(self.optimizer, self.learning_rate, self.weight_decay)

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

    def _greedy(self, weights: PyTree) -> Greedy:
        return Greedy.of(self.env, self._net, weights)

    def _encode(self, obs: PyTree) -> PyTree:
        """An observation as it is stored. A user's `encode` is used only if it is safe to."""
        encode = with_defaults(self._net, NetworkDefaults).encode
        is_ours = type(self.net) in (MLP, GNN)
        if encode and (is_ours or _takes_both_forms(self._net, self._probe())):
            obs = encode(obs)
        return narrowed(obs)

    def _probe(self) -> PyTree:
        """A made-up observation to try a user's network on, with numbers from 0 to 1."""
        draw = np.random.RandomState(0).random_sample

        def made_up(like: jax.ShapeDtypeStruct) -> np.ndarray:
            values = np.asarray(draw(like.shape))
            is_float = jax.dtypes.issubdtype(like.dtype, np.floating)
            return (values if is_float else values > 0.5).astype(like.dtype)

        shapes = jax.eval_shape(lambda: self.env.reset(random.key_of(0))[1].obs)
        return jax.tree.map(made_up, shapes)

    def _new_weights(self, key: Key) -> PyTree:
        return in_default_modes(self._net.init)(key, self._example(key)[0])

    def _penalty(self, weights: PyTree) -> Array | float:
        penalty = with_defaults(self._net, NetworkDefaults).penalty
        return in_default_modes(penalty)(weights) if callable(penalty) else 0.0

    def _example(self, key: Key) -> tuple[PyTree, Array]:
        """Zeros in the shape of an encoded observation and its mask."""

        def first(key: Key) -> tuple[PyTree, Array]:
            _, timestep = self.env.reset(key)
            return self._encode(timestep.obs), timestep.action_mask

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(first, key))

    def _play(self, key: Key, policy: Policy) -> tuple[dialogues.Dialogue, Array, Metrics]:
        """Histories [B, T + 1] with encoded observations, actions [B, T], and the mean outcome."""
        keys = random.split(key, self.dialogues_per_update)
        history, taken = dialogues.record(self.env, policy, keys)
        obs = jax.vmap(jax.vmap(self._encode))(history.timestep.obs)
        outcome = jax.tree.map(lambda x: x[:, -1].mean(), history.outcome())
        return history.replace(timestep=history.timestep.replace(obs=obs)), taken, outcome

    def _descend(
        self,
        loss: Callable[[PyTree, Array], Array],
        steps: Array | int,
        weights: PyTree,
        optimizer_state: optax.OptState,
    ) -> tuple[PyTree, optax.OptState, Array]:
        """Takes gradient steps on `loss(weights, step)`. Also returns its mean."""
        return optimizers.descend(lambda _: self._optimizer, loss, steps, weights, optimizer_state)


@in_default_modes
def linear(start: float, end: float, progress: Array) -> Array:
    """A schedule that reaches `end` at a progress of 1, and stays there."""
    return end + (start - end) * jnp.maximum(1 - progress, 0)


def turns(tree: PyTree) -> PyTree:
    """Dialogues [B, T, ...] as one list of turns [B * T, ...]."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


@in_default_modes
def _compute_alike(first: nn.Module, second: nn.Module, weights: PyTree, obs: PyTree) -> bool:
    """Whether two networks give the same outputs with these weights."""
    try:
        return _close(first.apply(weights, obs), second.apply(weights, obs))
    except Exception:  # One of them cannot take this observation, and may say so in any way.
        return False


@in_default_modes
def _takes_both_forms(net: nn.Module, obs: PyTree) -> bool:
    """Whether `net.encode` needs no weights, and applying it beforehand changes no output."""
    with jax.ensure_compile_time_eval():
        try:
            encoded = net.encode(obs)
            outputs, weights = net.init_with_output(random.key_of(0), obs)
            return _close(outputs, net.apply(weights, encoded))
        except Exception:  # An ordinary method of that name may fail in any way.
            return False


def _close(first: PyTree, second: PyTree) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    return np.allclose(first, second, rtol=0, atol=1e-5 * abs(first).max(), equal_nan=True)
