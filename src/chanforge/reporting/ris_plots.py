"""Plots of the double-RIS experiments, as PNG bytes."""

from collections.abc import Mapping, Sequence

from chanforge.plotting.style import drawing, series


def error_curves(snrs: Sequence[int], panels: Mapping[str, Mapping[str, Sequence[float]]]) -> bytes:
    """Each method's NMSE against the SNR, in panels two abreast."""
    rows = -(-len(panels) // 2)
    with drawing(rows, 2, (9.0, 3.3 * rows), sharex=True, sharey="row") as canvas:
        for axes, (title, curves) in zip(canvas.axes.flat, panels.items(), strict=False):
            for index, (method, errors) in enumerate(curves.items()):
                axes.plot(snrs, errors, label=method, **series(index))
            axes.set(title=title, xlabel="SNR (dB)", ylabel="NMSE (dB)", xticks=snrs)
            axes.label_outer()
            axes.grid()
        canvas.figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return canvas.png
