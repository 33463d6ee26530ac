"""The table that every benchmark prints: one measure a row, beside its target."""


class Report:
    def __init__(self) -> None:
        self.missed = 0

    def section(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def note(self, measure: str, figure: str) -> None:
        print(f"  {measure:<66} {figure}", flush=True)

    def at_least(self, measure: str, value: float, target: float, unit: str) -> None:
        self._check(measure, value, unit, f">= {target:,g}", value >= target)

    def at_most(self, measure: str, value: float, target: float, unit: str) -> None:
        self._check(measure, value, unit, f"<= {target:,g}", value <= target)

    def _check(self, measure: str, value: float, unit: str, target: str, met: bool) -> None:
        self.missed += not met
        figure = f"{value:,.{2 if abs(value) < 100 else 0}f} {unit}"
        self.note(measure, f"{figure:<22} target {target:<12} {'ok' if met else 'MISSED'}")
