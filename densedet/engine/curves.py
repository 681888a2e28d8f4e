"""The picture of a run's losses and AP."""

from pathlib import Path

from ..checkpoint import atomic_write

# For each panel, the keys of metrics.json with their labels and line styles.
_PANELS = {
    "loss": {"total_loss": ("training", "C0-"), "validation_loss": ("validation", "C1o-")},
    "AP": {
        "bbox/AP": ("box, validation", "C2o-"),
        "segm/AP": ("mask, validation", "C3o-"),
        "train/bbox/AP": ("box, training", "C2o--"),
        "train/segm/AP": ("mask, training", "C3o--"),
    },
}


def plot_curves(metrics: list[dict[str, float]], path: Path) -> None:
    """Draw the rows of ``metrics.json`` into a PNG file."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for key, (label, style) in curves.items():
            points = [(row["iteration"] + 1, row[key]) for row in metrics if key in row]
            if points:
                axes.plot(*zip(*points, strict=True), style, label=label, markersize=4)
        axes.set(xlabel="step", ylabel=title, xlim=(0, None), ylim=(0, None))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format="png")
