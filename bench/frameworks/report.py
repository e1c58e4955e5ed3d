"""Figures, as a table and as JSON."""

import dataclasses
import statistics
from typing import Any


@dataclasses.dataclass
class Figure:
    name: str
    samples: list[float]
    unit: str
    target: tuple[str, float] | None = None
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        side, bound = self.target
        met = {"<=": self.median <= bound, ">=": self.median >= bound, ">": self.median > bound}
        return "met" if met[side] else "MISSED"

    def row(self) -> str:
        spread = f"[{min(self.samples):.4g}, {max(self.samples):.4g}]"
        result = f"{self.median:.4g} {self.unit} {spread} n={len(self.samples)}"
        target = "{} {:g}".format(*self.target) if self.target else ""
        row = f"{self.name:<52} {result:<40} {target:<7} {self.verdict}".rstrip()
        return f"{row}\n      {self.note}" if self.note else row


@dataclasses.dataclass
class Report:
    setting: str = ""
    figures: list[Figure] = dataclasses.field(default_factory=list)
    errors: list[str] = dataclasses.field(default_factory=list)

    def add(self, *fields: Any, **named: Any) -> Figure:
        figure = Figure(*fields, **named)
        if not figure.samples:
            raise RuntimeError(f"nothing was recorded for '{figure.name.strip()}'")
        self.figures.append(figure)
        return figure

    def table(self) -> str:
        lines = [f"{self.setting}Each result: median [least, most] and count."]
        lines += [figure.row() for figure in self.figures]
        return "\n".join(lines + [f"FAILED {error}" for error in self.errors])

    def json(self) -> dict[str, Any]:
        figures = [
            vars(figure)
            | {"name": figure.name.strip(), "median": figure.median, "verdict": figure.verdict}
            | {"min": min(figure.samples), "max": max(figure.samples)}
            for figure in self.figures
        ]
        return {"setting": self.setting.strip(), "figures": figures, "errors": self.errors}
