"""The report. It is saved as JSON after every figure, so a run that is cut short loses nothing."""

import json
from pathlib import Path
from typing import Any

from benchmarks.report import Report

_FORMAT_VERSION = 1


class Results:
    def __init__(self, report: Report, path: Path) -> None:
        self.report, self.path = report, path
        self.figures: dict[str, Any] = {"format_version": _FORMAT_VERSION, "not_measured": {}}
        path.parent.mkdir(exist_ok=True)

    def save(self, **figures: Any) -> None:
        self.figures |= figures
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps(self.figures, indent=1) + "\n")
        draft.replace(self.path)

    def rate(self, name: str, measure: str, per_s: float, target_billions: float | None = None) -> None:
        self.save(**{name: per_s})
        if target_billions is None:
            self.report.note(measure, f"{per_s / 1e9:,.2f} billion/s")
        else:
            self.report.at_least(measure, per_s / 1e9, target_billions, "billion/s")

    def at_least(self, name: str, measure: str, value: float, target: float, unit: str) -> None:
        self.save(**{name: value})
        self.report.at_least(measure, value, target, unit)

    def at_most(self, name: str, measure: str, value: float, target: float, unit: str) -> None:
        self.save(**{name: value})
        self.report.at_most(measure, value, target, unit)

    def not_measured(self, measure: str, reason: str) -> None:
        self.figures["not_measured"][measure] = reason
        self.save()
        self.report.missed += 1
        self.report.note(measure, f"not measured: {reason}")
