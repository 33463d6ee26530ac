"""The README's chart."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

FILE = Path(__file__).parents[1] / "results" / "search.svg"
_COLOURS = ("#1261c4", "#8a8f98", "#c9ccd2")


def draw(title: str, ms_by_share: dict[float, dict[str, float]]) -> None:
    shares, figure = sorted(ms_by_share), Figure((8, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, (name, colour) in enumerate(zip(ms_by_share[shares[0]], _COLOURS, strict=True)):
        places = [group + 0.28 * (place - 1) for group in range(len(shares))]
        bars = axes.bar(
            places, [ms_by_share[share][name] for share in shares], 0.26, label=name, color=colour
        )
        axes.bar_label(bars, fmt="{:.1f}", fontsize=9)
    axes.set_xticks(range(len(shares)), [f"{share:.0%} eligible" for share in shares])
    axes.set(title=title, ylabel="median ms; less is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    FILE.parent.mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mirach"}):
        figure.savefig(FILE, metadata={"Date": None})
