"""The planner's posterior and its selection models, tried on people's test dialogues.

    python -m experiments.negotiation_beliefs

It uses the models of `experiments.negotiation`.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxdial as jd
from experiments import negotiation_games as shared
from jaxdial.negotiation import corpus, datasets, evaluation, rules
from jaxdial.negotiation.policy import sayable

BANDS = (0, 0.02, 0.05, 0.1, 0.2, 0.4, 1)  # of the probability that a goal is given
ENV = jd.make(shared.TASK)
VIEWS = datasets.dealornodeal().views["test"]
BATCH = corpus.DialogueBatch.of(VIEWS, ENV.vocabulary)
OTHERS = np.array([view.scenario[2] for view in VIEWS])  # the goals of those who listen
SCENARIOS = np.array([str((v.scenario[0], sorted(v.scenario[1:]))) for v in VIEWS])


@jax.jit
def posteriors(speaker):
    """[N, G], over each person's goal, from all that they said. No person has a reservation."""

    def one(row):
        view, other = BATCH[row[None]], jnp.asarray(OTHERS)[row]
        counts, words, times = view.counts[0], view.words[0], jnp.arange(view.words.shape[1])
        states = speaker.generator.teacher_force(view)[0]
        starts = jax.lax.cummax(jnp.where(jnp.roll(words == 0, 1) & (times > 0), times, 0))

        def add(time, total):
            logits = speaker.logits(states[time], counts, rules.goals(counts))
            logits = sayable(logits, time - starts[time], len(words))
            counted = view.is_own[0, time] & (words[time] != ENV.vocabulary.tokens.index("<unk>"))
            return total + counted * jax.nn.log_softmax(logits)[:, words[time]]

        prior = jnp.log(rules.prior(counts, other))
        return jax.nn.softmax(jax.lax.fori_loop(0, view.length[0], add, prior))

    return jax.lax.map(one, jnp.arange(len(VIEWS)))


@jax.jit
def readings(planner):
    """[N, S], the panel's chances that each person names each split."""
    game = planner.game(ENV.max_words)

    def one(view, is_own):
        def read(readings, now):
            after = game.panel.read(readings, *now[:2])
            return jax.tree.map(lambda a, b: jnp.where(now[2], a, b), after, readings), None

        words = view.words, is_own, jnp.arange(len(is_own)) < view.length
        end = jax.lax.scan(read, game.panel.begin(view.counts), words)[0]
        shares, is_split = rules.splits(view.counts)
        return game.panel.chances(end, view.counts, view.values, shares) * is_split

    return jax.vmap(one)(BATCH, BATCH.is_own)


def mean(name, by_seed, among):
    """Over seeds and the items `among` [N, ...], with an error that covers seeds and scenarios."""
    sums = [(each * among).reshape(len(VIEWS), -1).sum(1) for each in by_seed]
    counts = [np.broadcast_to(among, np.shape(by_seed[0])).reshape(len(VIEWS), -1).sum(1)]
    pooled, error = evaluation.ratio(np.mean(sums, 0), counts[0], SCENARIOS)
    spread = pd.Series(np.sum(sums, 1) / counts[0].sum()).sem()
    return {name: pooled, f"{name}_se": np.hypot(error, spread)}


def beliefs(policies, temperature):
    found = np.array(
        [posteriors(each.replace(temperature=temperature).speaker) for each in policies]
    )
    is_true = np.all(jax.vmap(rules.goals)(BATCH.counts) == BATCH.values[:, None], 2)
    prior = np.asarray(jax.vmap(rules.prior)(BATCH.counts, OTHERS))
    on_truth, everyone = (found * is_true).sum(2), np.ones(len(VIEWS))
    head = {"what": "posterior", "temperature": temperature}
    yield head | {
        **mean("prior_on_truth", [(prior * is_true).sum(1)] * 2, everyone),
        **mean("on_truth", on_truth, everyone),
        **mean("nats_gained", np.log(on_truth / (prior * is_true).sum(1)), everyone),
        **mean("accuracy", found.argmax(2) == np.argmax(is_true, 1), everyone),
    }
    for low, high in itertools.pairwise(BANDS):
        is_in = (low < found) & (found <= high)
        figures = {"goals": is_in.sum() / len(policies), "predicted": found[is_in].mean()}
        truths, totals = (is_in & is_true).sum((0, 2)), is_in.sum((0, 2))
        figures["observed"], figures["observed_se"] = evaluation.ratio(truths, totals, SCENARIOS)
        yield head | {"what": f"posterior from {low} to {high}"} | figures


def selection(policies, namings):
    found = np.array([readings(jd.planner("badp", each, namings=namings)) for each in policies])
    is_named = np.all(jax.vmap(rules.splits)(BATCH.counts)[0] == BATCH.share[:, None], 2)
    is_deal = np.asarray(BATCH.outcome == corpus.DEAL)
    return {
        "what": "selection",
        "namings": namings,
        "dialogues": is_deal.sum(),
        **mean("accuracy", found.argmax(2) == np.argmax(is_named, 1), is_deal),
        **mean("predicted", found.max(2), is_deal),
    }


if __name__ == "__main__":
    policies = [shared.likelihood(seed).policy for seed in shared.SEEDS]
    rows = [row for temperature in (0.5, 1.0) for row in beliefs(policies, temperature)]
    shared.write("negotiation_beliefs", rows + [selection(policies, n) for n in (1, 3)])
