"""DQN with the graph policy, and with the settings that were tuned for the two together."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from flax import linen as nn

from jaxdial.agents.policies import Greedy
from jaxdial.learners.dqn import DQN
from jaxdial.nets.gnn import GNN

NET = GNN(own_actions=True)


class GraphDQN(DQN):
    """What `--learner gnn` gives: `DQN` with a `GNN`, for a slot-filling task `env`.

    It differs from `DQN` in its defaults alone, which are the same on every task. The network sees
    its own earlier actions, and the step size and the exploration cool. If a start has another
    `GNN` and `net` was left at its default, the run keeps that one.

    Example:
        >>> learner = jd.GraphDQN(jd.make("restaurant"), discount=0.9)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    net: nn.Module = NET
    learning_rate: float = 2e-3
    learning_rate_share: float = 0.15
    weight_decay: float = 0.3
    discount: float = 0.95
    reward_scale: float = 0.04
    n_step: int = 4
    action_gap: float = 0.75
    target_rate: float = 0.6
    epsilon_start: float = 0.015
    epsilon_end: float = 0.01
    temperature: float = 0.07
    temperature_share: float = 0.3
    rule_horizon: int = 400
    batch_size: int = 128
    gradient_steps: int = 24
    gradient_share: float = 0.58
    gradient_horizon: int = 4_000

    tuned_as: ClassVar[str] = "gnn"

    def paper(self) -> DQN:  # type: ignore[override]
        """GNN-M of Chen et al. 2018, trained by PyDial's DQN."""
        return DQN(self.env, self.net).paper()

    def after(self, policies: Sequence[Any]) -> Self:
        """This learner with the network of these first `policies`, unless it was given its own."""
        theirs = policies[0].net if isinstance(policies[0], Greedy) else None
        if self.net != NET or not isinstance(theirs, GNN):
            return self
        return self.replace(net=theirs.clone(slot_outputs=0, global_outputs=0))
