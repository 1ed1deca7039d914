"""The chart of the manual."""

from pathlib import Path


def draw(speedups: dict[str, list[float]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.45 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    for column, label in enumerate(("eager", "sg.compile")):
        places = [row + 0.4 * column - 0.2 for row in range(len(speedups))]
        bars = axes.barh(places, [x[column] for x in speedups.values()], 0.38, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(speedups)), list(speedups))
    axes.set_xlabel("times as fast as the faster of PyTorch and torch.compile")
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else {})
