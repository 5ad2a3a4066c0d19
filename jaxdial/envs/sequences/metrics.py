"""The reported scores, from text: character error rate, and BLEU by sacrebleu."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

References = Sequence[Sequence[str]]
RESAMPLES = 200


@dataclasses.dataclass(frozen=True)
class ErrorRate:
    """Edits over the length of the references; a sentence counts for at most its own length."""

    name = "cer"

    def statistics(self, outputs: Sequence[str], references: References) -> np.ndarray:
        """[N, 2], the errors and the length, against the nearest reference."""
        nearest = (
            min((Levenshtein.distance(output, text), len(text)) for text in texts)
            for output, texts in zip(outputs, references, strict=True)
        )
        return np.array([(min(errors, length), length) for errors, length in nearest])

    def of_totals(self, totals: np.ndarray) -> float:
        return totals[0] / max(totals[1], 1)


@dataclasses.dataclass(frozen=True)
class Bleu:
    """Corpus BLEU against all references, from 0 to 100.

    It counts n-grams up to four, or up to the longest reference if that is shorter.
    """

    tokenize: str = "13a"
    lowercase: bool = False
    name = "bleu"

    def statistics(self, outputs: Sequence[str], references: References) -> np.ndarray:
        """[N, 14]: the two lengths, and for each n the matching n-grams, all n-grams, and whether
        the reference is long enough to have one."""
        from sacrebleu import BLEU

        scorer = BLEU(self.lowercase, force=True, tokenize=self.tokenize, effective_order=True)
        scores = map(scorer.sentence_score, outputs, references)
        rows = np.array([(s.sys_len, s.ref_len, *s.counts, *s.totals) for s in scores])
        return np.hstack([rows, rows[:, 1:2] > np.arange(4)])

    def of_totals(self, totals: np.ndarray) -> float:
        from sacrebleu import BLEU

        matching, written, possible = totals[2:].reshape(3, 4).tolist()
        order = max(int(np.count_nonzero(possible)), 1)
        counts = matching[:order], written[:order], int(totals[0]), int(totals[1])
        return min(BLEU.compute_bleu(*counts, "exp", max_ngram_order=order).score, 100.0)


Metric = ErrorRate | Bleu


def resampled(metric: Metric, statistics: np.ndarray, count: int = RESAMPLES) -> np.ndarray:
    """The metric on bootstrap samples of the sentences. Equal sizes draw equal samples, so the
    difference between two systems' results is a paired bootstrap."""
    dice, size = np.random.default_rng(0), len(statistics)
    draws = (np.bincount(dice.integers(size, size=size), minlength=size) for _ in range(count))
    return np.array([metric.of_totals(draw @ statistics) for draw in draws])


def summarise(metric: Metric, outputs: Sequence[str], references: References) -> dict[str, float]:
    statistics = metric.statistics(outputs, references)
    error = resampled(metric, statistics).std(ddof=1) if len(outputs) > 1 else np.nan
    score = metric.of_totals(statistics.sum(0))
    return {metric.name: float(score), f"{metric.name}_se": float(error)}
