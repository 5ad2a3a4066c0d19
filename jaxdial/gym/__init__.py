"""Dialogue tasks as Gymnasium environments. Importing this registers `jaxdial/Dialogue-v0`."""

try:
    import gymnasium
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxdial.gym needs Gymnasium: pip install gymnasium", name=error.name
    ) from error

from jaxdial.gym.envs import DialogueEnv, DialogueVectorEnv

__all__ = ["DialogueEnv", "DialogueVectorEnv"]

gymnasium.register(
    "jaxdial/Dialogue-v0",
    entry_point="jaxdial.gym:DialogueEnv",
    vector_entry_point="jaxdial.gym:DialogueVectorEnv",
)
