"""The results as Markdown tables and an SVG chart."""

import math
import statistics
from collections.abc import Iterable
from html import escape

from measure import Sample
from rows import BEST, LABELS, Goal, Row

Results = dict[tuple[str, str], list[Sample]]  # by row name and contestant


def figure(value: float) -> str:
    """Three significant digits, never with an exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def cost(results: Results, row: str, contestant: str) -> float | None:
    samples = results.get((row, contestant))
    return statistics.median(sample.cost for sample in samples) if samples else None


def best_rival(results: Results, row: Row) -> str | None:
    costs = {name: found for name in row.rivals if (found := cost(results, row.name, name))}
    return min(costs, key=costs.__getitem__) if costs else None


def divide(a: float | None, b: float | None) -> float | None:
    return a / b if a is not None and b is not None and b > 0 else None


def ratio(results: Results, row: str, contestant: str, other: str) -> float | None:
    """Higher is better, for memory too."""
    return divide(cost(results, row, other), cost(results, row, contestant))


def median_cpu(samples: list[Sample], part: str = "cpu") -> float | None:
    times = [time for sample in samples if (time := getattr(sample, part)) is not None]
    return statistics.median(times) if times else None


def cpu_ratio(results: Results, row: str, other: str) -> float | None:
    """Lower is better."""
    ours, theirs = (median_cpu(results.get((row, name), [])) for name in ("tlssep", other))
    return divide(ours, theirs)


def show_cost(row: Row, value: float | None) -> str:
    if value is None:
        return ""
    if row.unit == "MB/s":
        return f"{figure(1e-6 / value)} MB/s"
    return f"{figure(value * {'KB': 1e-3, 'ms': 1e3, 'µs': 1e6}[row.unit])} {row.unit}"


def show_cpu(row: Row, value: float | None) -> str:
    if value is None:
        return ""
    if row.unit == "MB/s":
        return f"{figure(value * 1e9)} ns/byte"
    return f"{value:.2%} of a core" if row.unit == "KB" else show_cost(row, value)


def show_ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def show_goal(results: Results, row: Row, goal: Goal) -> str:
    ours = cost(results, row.name, "tlssep")
    if goal.other == BEST:
        theirs, other = cost(results, row.name, BEST), "the baseline"
    elif goal.other in LABELS:
        theirs, other = cost(results, row.name, goal.other), LABELS[goal.other]
    else:
        theirs, other = cost(results, goal.other, "tlssep"), f"`{goal.other}`"
    match goal.kind:
        case "speed":
            value, what = divide(theirs, ours), f"x {other}"
        case "growth":
            value, what = divide(ours, theirs), f"x the cost of {other}"
        case "adds":
            value = None if ours is None or theirs is None else (ours - theirs) * 1000
            what = f" ms more than {other}"
        case "share":
            plain = cost(results, row.name, "openssl")
            value, what = None, f"x the time that {other} adds"
            if ours and theirs and plain:
                value = divide(ours - plain, theirs - plain)
        case "spends":
            value, what = cpu_ratio(results, row.name, goal.other), f"x the CPU of {other}"
        case "keeps":
            ratios = (ratio(results, name, "tlssep", BEST) for name in (row.name, goal.other))
            value, what = divide(*ratios), f"x the ratio in {other}"
        case "memory":
            value, what = divide(ours, 1000), " KB"
        case "time":
            value, what = divide(ours, 0.001), " ms"
        case "cpu":
            value = divide(median_cpu(results.get((row.name, "tlssep"), [])), 0.01)
            what = "% of a core"
    if goal.limit is None:
        return "" if value is None else f"{value:.2f}{what}"
    at_least = goal.kind in ("speed", "keeps")
    target = f"{'≥' if at_least else '≤'} {goal.limit:g}{what}"
    if value is None:
        return f"{target}: not measured"
    met = value >= goal.limit if at_least else value <= goal.limit
    return f"{target}: {'met' if met else '**missed**'} ({value:.2f})"


def name_baseline(results: Results, row: Row) -> str:
    best = best_rival(results, row)
    return f" ({LABELS[best]})" if best else ""


def table(head: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *lines))


def summary(rows: list[Row], results: Results) -> str:
    return table(
        ["Row", "Workload", LABELS["tlssep"], "Baseline", "Speed", "CPU", "Target"],
        (
            [
                f"`{row.name}`",
                row.title,
                show_cost(row, cost(results, row.name, "tlssep")),
                show_cost(row, cost(results, row.name, BEST)) + name_baseline(results, row),
                show_ratio(ratio(results, row.name, "tlssep", BEST)),
                "" if row.unit == "KB" else show_ratio(cpu_ratio(results, row.name, BEST)),
                "; ".join(show_goal(results, row, goal) for goal in row.goals),
            ]
            for row in rows
        ),
    )


def detail(row: Row, contestant: str, results: Results) -> list[str]:
    samples = results[row.name, contestant]
    costs = [sample.cost for sample in samples]
    spread = divide(max(costs) - min(costs), statistics.median(costs)) if len(costs) > 1 else None
    resumed = [sample.resumed for sample in samples if sample.resumed is not None]
    parts = [
        f"{part} {show_cpu(row, time)}"
        for part in ("client", "tunnel")
        if (time := median_cpu(samples, f"{part}_cpu"))
    ]
    return [
        f"`{row.name}`",
        LABELS[contestant],
        show_cost(row, statistics.median(costs)),
        "" if spread is None else f"{spread:.0%} of {len(costs)} runs",
        "; ".join([show_cpu(row, median_cpu(samples)), *parts]),
        f"{statistics.mean(resumed):.0%}" if resumed else "",
        show_ratio(ratio(results, row.name, contestant, BEST)),
    ]


def markdown(rows: list[Row], results: Results) -> str:
    details = table(
        ["Row", "Contestant", "Median", "Spread", "CPU", "Resumed", "Ratio"],
        (detail(row, who, results) for row in rows for who in LABELS if (row.name, who) in results),
    )
    return f"""{summary(rows, results)}

{details}

Baseline: the fastest of the row's rivals. Speed and ratio: of the medians, against the baseline;
higher is better. CPU as a ratio: lower is better. In wrk rows, CPU is the proxy's alone.
Spread: slowest minus fastest run, over the median. CPU: of all processes at both
ends, for one byte, request or connection; in idle rows, of the server's processes for all
their connections. Memory: proportional set size plus page tables, without the kernel's socket
buffers. Where a row names one end, the other is plain OpenSSL; bare TCP is always at both.
"""


def chart(rows: list[Row], results: Results) -> str:
    """The rows with a target for speed, as bars from 1x on a logarithmic axis."""
    aimed = [row for row in rows if any(goal.kind == "speed" for goal in row.goals)]
    ratios = [(row, ratio(results, row.name, "tlssep", BEST)) for row in aimed or rows]
    bars = [(row, value) for row, value in ratios if value]
    one, step, top = 640, 22, 50
    bottom = top + step * len(bars)

    def x(value: float) -> int:
        return one + round(100 * math.log2(min(max(value, 1 / 4), 4)))

    def text(left: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(450, 18, "middle", "libtlssep against the best baseline: right is better"),
    ]
    for mark in (0.25, 0.5, 1, 2, 4):
        parts.append(f'<path d="M{x(mark)} {top}V{bottom}" stroke="#ddd"/>')
        parts.append(text(x(mark), top - 6, "middle", f"{mark:g}x"))
    for y, (row, value) in zip(range(top + step // 2, bottom, step), bars, strict=True):
        colour = "#2b7bba" if value >= 1 else "#d9822b"
        parts.append(text(x(0) - 10, y + 4, "end", row.title))
        parts.append(f'<path d="M{one} {y}H{x(value)}" stroke="{colour}" stroke-width="14"/>')
        parts.append(text(890, y + 4, "end", show_ratio(value)))
    return "\n".join([*parts, "</svg>\n"])
