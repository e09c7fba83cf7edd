"""Whether a result is right, and how sure a share of right results is."""

import math
import re

from scipy.stats import binomtest

SPARE_SECONDS = 15  # by which a moment may be longer than the truth


def is_right(question, result):
    """A question of when is graded by its first moment, and any other by its text."""
    if question.right:
        choices = f"(?P<right>{question.right})|{question.wrong or question.right}"
        first = re.search(rf"\b(?:{choices})s?\b", result.text, re.IGNORECASE)
        return bool(first and first["right"])
    if question.truth is None:
        return not result.moments
    return bool(result.moments) and covers(result.moments[0], *question.truth)


def covers(moment, start, end):
    overlaps = moment.start < end and start < moment.end
    return overlaps and moment.end - moment.start <= end - start + SPARE_SECONDS


def names_the_time(question, result):
    """Whether the first time in the text is within two seconds of the truth."""
    written = re.search(r"\d+(?::\d\d)+", result.text)
    if not (written and question.truth):
        return False
    seconds = sum(int(part) * 60**n for n, part in enumerate(reversed(written[0].split(":"))))
    return question.truth[0] - 2 <= seconds <= question.truth[1] + 2


def share(outcomes):
    """With its 95% Wilson interval."""
    if not outcomes:
        return ""
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)}/{len(outcomes)} ({100 * low:.0f}-{100 * high:.0f}%)"


def difference(one, other):
    """Of two shares of the same questions, with its 95% interval (Agresti and Min, 2005)."""
    gains = sum(a > b for a, b in zip(one, other, strict=True)) + 0.5
    losses = sum(a < b for a, b in zip(one, other, strict=True)) + 0.5
    count = len(one) + 2
    centre = 100 * (gains - losses) / count
    margin = 196 * math.sqrt(gains + losses - (gains - losses) ** 2 / count) / count
    points = 100 * (gains - losses) / len(one)
    return f"{points:+.1f} ({centre - margin:+.0f} to {centre + margin:+.0f})"
