"""The tables, from the log's rows."""

import collections

from benchmarks.answers.grading import difference, share
from benchmarks.table import print_table

COMPARISONS = [
    ("auto", "none"),
    ("embeddings", "random"),
    ("embeddings", "fps"),
    ("pixels", "random"),
    ("pixels", "fps"),
]


def report(rows, modes):
    """`modes` has the options of each mode's jobs."""
    by_kind = outcomes(rows)
    table = [[kind, *(share(by_mode[mode]) for mode in modes)] for kind, by_mode in by_kind.items()]
    print_table("Right answers, with 95% intervals", ["questions", *modes], table)

    if pairs := [pair for pair in COMPARISONS if set(pair) <= set(modes)]:
        table = [
            [kind, *(difference(by_mode[one], by_mode[other]) for one, other in pairs)]
            for kind, by_mode in by_kind.items()
        ]
        headings = ["questions", *map(" - ".join, pairs)]
        print_table("Differences in points, with 95% intervals", headings, table)

    def saving(name, mode):
        own = [row for row in rows if (row["recording"], row["mode"]) == (name, mode)]
        sampled = sum(row["tokens"] for row in own) / modes[mode].get("fps", 1)
        return sampled / max(sum(row["kept"] for row in own), 1)

    names = dict.fromkeys(row["recording"] for row in rows)
    table = [[name, *(saving(name, mode) for mode in modes)] for name in names]
    print_table("Times fewer visual tokens than at 1 fps", ["recordings", *modes], table)


def outcomes(rows):
    """By kind of question and by mode. All modes have their questions in the same order."""
    rows = sorted(rows, key=lambda row: (row["kind"], row["seed"], row["recording"]))
    found = collections.defaultdict(lambda: collections.defaultdict(list))
    for row in rows:
        found[row["kind"]][row["mode"]].append(row["right"])
    for row in rows:
        found["all"][row["mode"]].append(row["right"])
    for row in rows:
        if row["kind"].startswith("when"):
            found["when, by the text"][row["mode"]].append(row["names_time"])
    return found
