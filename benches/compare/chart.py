"""Draws each kind of scan as a multiple of the limit."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from measure import Times

SIDES = {"ours": ("datafusion-paimon", "#2563a8"), "rust": ("paimon-rust", "#b8b8b8")}


def draw(bars: dict[str, Times], file: Path) -> None:
    figure = Figure(figsize=(7.5, 0.6 * len(bars) + 1), layout="constrained")
    axes = figure.subplots()
    for offset, (side, (label, color)) in zip((-0.2, 0.2), SIDES.items(), strict=True):
        places = [place + offset for place in range(len(bars))]
        drawn = axes.barh(places, [ratios[side] for ratios in bars.values()], 0.38, label=label, color=color)
        axes.bar_label(drawn, fmt="%.2f×", padding=3)
    axes.set_yticks(range(len(bars)), list(bars))
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xlabel("Time, as a multiple of plain DataFusion on Parquet (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(file, metadata={"Date": None})
