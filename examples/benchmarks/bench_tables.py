"""Put a run of `bench.py` into the manual. A table is replaced if the run has its suites."""

import argparse

import numpy as np
from bench import existing, fits_in, median, values
from common import report


def share(flags):
    return f"{sum(flags)} of {len(flags)}" if flags else ""


def corpus(suites):
    def line(name, package=""):
        tuning, aside = (
            [x for x in suites[part] if x["task"].startswith(package)]
            for part in ("corpus", "corpus-aside")
        )
        solved = (share(values(x, "solved")) for x in (tuning, aside, tuning + aside))
        seconds = (median(tuning + aside, x, ".1f") for x in ("seconds", "env_seconds"))
        return [name, *solved, *seconds]

    packages = sorted({x["task"].partition("/")[0] for x in suites["corpus"]})
    header = ["Package", "Used in tuning", "Set aside", "All", "Seconds", "Of those, in the task"]
    return header, [*(line(x, x) for x in packages), line("**All five**")]


def generated(suites):
    lines = []
    for name, suite in ("Regulators", "old-fresh"), ("Process loops", "new-fresh"):
        rows = suites[suite]
        fits = [x for x in rows if "error" not in x]
        line = [name, f"{rows[0]['budget']:,}", share(values(rows, "solved"))]
        lines.append([*line, share(values(fits, "harmed")), median(fits, "seconds", ".1f")])
    return ["Plants", "Steps", "Solved", "Harmed", "Seconds"], lines


def claims(suites):
    lines = []
    for name, rows in [
        ("Regulators", suites["old-fresh"]),
        ('Regulators, `memory="pid"`', suites["pid-fresh"]),
        ("Process loops", suites["new-fresh"]),
        ("The corpus", suites["corpus"] + suites["corpus-aside"]),
    ]:
        fits = [x for x in rows if "error" not in x]
        (low, high), means = np.transpose(values(fits, "interval")), np.array(values(fits, "mean"))
        rounding, widths = 1e-6 * np.abs(means), np.array(values(fits, "width_of_20"))
        checks = (low - rounding <= means) & (means <= high + rounding), np.isfinite(high - low)
        is_random = np.isfinite(widths) & (widths > rounding)
        ratio = np.median((high - low)[is_random] / widths[is_random])
        is_false = [
            x["estimate"] >= x["reference"]["threshold"] and x["mean"] < x["reference"]["nothing"]
            for x in fits
        ]
        line = [name, share(values([x for x in fits if x["solved"]], "lasts"))]
        lines.append([*line, *(share(x.tolist()) for x in checks), f"{ratio:.1f}", sum(is_false)])
    header = ["Plants", "Solved, and lasts", "Interval holds the truth", "Interval is finite"]
    return [*header, "Its median width", "False claims"], lines


TABLES = {
    claims: {"old-fresh", "pid-fresh", "new-fresh", "corpus", "corpus-aside"},
    corpus: {"corpus", "corpus-aside"},
    generated: {"old-fresh", "new-fresh"},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=existing)
    suites = {}
    for row in fits_in(parser.parse_args().path).values():
        suites.setdefault(row["suite"], []).append(row)
    for table, needed in TABLES.items():
        if needed <= suites.keys():
            report(table.__name__, *table(suites))
