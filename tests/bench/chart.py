"""Draws the rows that have a target: `chart.py TABLES.md CHART.svg`."""

import re
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

ROW = re.compile(
    r"^\| ([^|]+) \| [\d,.]+ \| ([^|]+) \| [\d,.]+ \| ([\d.]+)x \| ([\d.]+)x, (\w+)", re.M
)
SHOWN = (
    "in process",
    "graphs",
    "sparse",
    "packing",
    "gRPC",
    "session",
    "loader",
    "threads",
    "tasks",
)
COLOURS = {"met": "#2b7bba", "MISSED": "#d1603d"}


def draw(tables, path):
    rows = [row for row in ROW.findall(tables) if row[0].startswith(SHOWN)]
    if not rows:
        return
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.21 * len(rows)), layout="constrained")
    for place, (_, _, ratio, target, outcome) in enumerate(rows):
        axes.barh(place, float(ratio) - 1, left=1, color=COLOURS[outcome], label=outcome)
        axes.plot(float(target), place, "k|", label="target")
        axes.text(1.08 * max(float(ratio), float(target), 1), place, f"{ratio}x", va="center")
    axes.set_yticks(range(len(rows)), [f"{name} vs {peer}" for name, peer, *_ in rows])
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="batchwire's rate over the peer's")
    axes.margins(x=0.1)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    legend = {
        label.lower(): handle
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    axes.legend(legend.values(), legend, loc="upper right", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text(), sys.argv[2])
