"""An evaluation as one HTML file that loads nothing else."""

import base64
import io
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mirach_model.evaluation.run import Evaluation
from mirach_model.evaluation.table import margin

_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False, "svg.hashsalt": "m"}


def page(result: Evaluation, title: str) -> str:
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    with rc_context(_STYLE):
        plots = {plot.__name__.strip("_"): _drawn(plot, result) for plot in (_recall, _calibration, _experts)}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        result=result, title=title, margin=margin(result), **plots
    )


def _drawn(plot: Any, result: Evaluation) -> str:
    figure, image = Figure((5.4, 3.6), layout="constrained"), io.BytesIO()
    plot(figure.add_subplot(), result)
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _recall(axes: Any, result: Evaluation) -> None:
    for each in result.rankings:
        axes.plot(np.arange(len(each.recalls)) + 1, each.recalls, label=each.name)
    axes.set(xlabel="K", ylabel="Clicks found in the top K", xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False)


def _calibration(axes: Any, result: Evaluation) -> None:
    bands = [(each.offers, each.predicted, each.clicks) for each in result.calibration.bands]
    offers, predicted, clicks = np.reshape(bands, (-1, 3)).T
    axes.axline((0, 0), slope=1, color="grey", linewidth=1)
    axes.errorbar(
        predicted / offers, clicks / offers, 2 * np.sqrt(clicks + 1) / offers, fmt="o", markersize=4
    )
    axes.set(xlabel="Predicted", ylabel="Seen, with two standard errors", xlim=(0, None), ylim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _experts(axes: Any, result: Evaluation) -> None:
    axes.barh(list(result.expert_use)[::-1], list(result.expert_use.values())[::-1])
    axes.set(xlabel="Mean gate on clicked ads")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
