"""DQN with the graph policy, and with the settings that were tuned for the two together."""

import dataclasses
from typing import ClassVar

from flax import linen as nn

from jaxdial.learners.dqn import DQN
from jaxdial.nets.gnn import GNN


class GraphDQN(DQN):
    """What `--learner gnn` gives: `DQN` with a `GNN`, for a slot-filling task `env`.

    It differs from `DQN` in its defaults alone, which are the same on every task. The network sees
    its own earlier actions, and the step size and the exploration cool.

    Example:
        >>> learner = jd.GraphDQN(jd.make("restaurant"), discount=0.9)
        >>> run = jd.train(learner)  # doctest: +SKIP
    """

    net: nn.Module = GNN(own_actions=True)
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
        if type(self) is not GraphDQN:
            return super().paper()
        names = [field.name for field in dataclasses.fields(self) if "doc" in field.metadata]
        given = {name: getattr(self, name) for name in names if self._is_changed(name)}
        return DQN(self.env, self.net, data=self.data).replace(**given).paper()
