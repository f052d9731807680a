"""A run's findings, rewritten as results.json and results.md each time that one comes in."""

import json
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from runner import Record

from gpu_check.shapes import WORKLOADS

SIMULATED = "**This ran on the simulator. Every time below is the host's, not a GPU's.**"


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|" + "---|" * len(header)]
    return ["", title, "", *head, *lines] if lines else []


def rate(amount: float, ms: float, unit: float) -> str:
    return f"{1e3 * amount / ms / unit:.0f}" if amount and ms else ""


def label(finding: Record) -> str:
    fields = ("stage", "case", "routing", "by", "target", "tile")
    return " ".join(finding[field] for field in fields if finding.get(field))


class Report:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.findings: list[Record] = []
        self.begin = time.monotonic()
        self.lock = threading.Lock()

    def add(self, finding: Record) -> None:
        with self.lock:
            self.findings.append(finding)
            measured_on = "host" if self.is_simulated() else "gpu"
            document = {"measured_on": measured_on, "findings": self.findings}
            self.write("results.json", json.dumps(document, indent=1))
            self.write("results.md", self.markdown())
            outcome = finding.get("fault") or finding.get("reason") or finding["kind"]
            seconds = time.monotonic() - self.begin
            print(f"{seconds:4.0f} s  {label(finding)}: {outcome}", file=sys.stderr)

    def write(self, name: str, text: str) -> None:
        """A run that is killed leaves the old file or the new one."""
        draft = self.folder / f".{name}"
        draft.write_text(text + "\n")
        draft.replace(self.folder / name)

    def of_kind(self, kind: str, **fields: str) -> list[Record]:
        wanted = (fields | {"kind": kind}).items()
        return [each for each in self.findings if all(each.get(k) == v for k, v in wanted)]

    def faults(self) -> list[Record]:
        return [each for each in self.findings if each.get("fault")]

    def is_simulated(self) -> bool:
        return any(device["simulated"] for device in self.of_kind("device"))

    def check_rows(self) -> Iterable[list[str]]:
        for each in sorted(self.of_kind("check"), key=label):
            # A sanitizer gives its verdict only as it exits.
            faults = [other["fault"] for other in self.faults() if label(other) == label(each)]
            names = [each[field] for field in ("stage", "case", "target", "tile")]
            yield [*names, f"{each['l2_error']:.1e}", "; ".join(faults) or "ok"]

    def step_rows(self, case: str) -> Iterable[list[str]]:
        workload = WORKLOADS[case]
        for each in sorted(self.of_kind("step", case=case), key=lambda each: each["routing"]):
            routing = each["routing"]
            for load in self.of_kind("routing", case=case, routing=routing):
                routing += f" ({load['busiest_share']:.1f})"
            ms = each["ms"]
            times = [f"{value:.3f}" for value in ms.values()]
            rates = [rate(workload.flops(part), value, 1e12) for part, value in ms.items()]
            error = f"{each['l2_error']:.1e}" if "l2_error" in each else ""
            yield [routing, each["by"], *times, " / ".join(rates), error]

    def kernel_rows(self, finding: Record) -> Iterable[list[str]]:
        products = self.of_kind("product", case=finding["case"])
        for each in finding["kernels"]:
            ms = each["ms"]
            peers = [product["ms"] for product in products if product["flops"] == each["flops"]]
            yield [
                *(str(each[field]) for field in ("phase", "kernel", "launches")),
                f"{ms:.3f}",
                rate(each["bytes"], ms, 1e9),
                rate(each["flops"], ms, 1e12),
                f"{min(peers):.3f}" if peers else "",
            ]

    def markdown(self) -> str:
        lines = ["# gpu-check"]
        for device in self.of_kind("device"):
            lines += ["", f"{device['name']} ({device['target']}). Faults: {len(self.faults())}."]
        if self.is_simulated():
            lines += ["", SIMULATED]

        header = ["Stage", "Case", "Target", "Tile", "L2 error", "Verdict"]
        lines += table("## Results at small sizes", header, self.check_rows())
        header = ["Routing (busiest expert / mean)", "By", "Forward ms", "Backward ms", "Step ms"]
        header += ["TFLOP/s of each", "L2 error"]
        for case, workload in WORKLOADS.items():
            lines += table(f"## {case}: {workload}", header, self.step_rows(case))
        header = ["Phase", "Kernel", "Launches", "ms", "GB/s", "TFLOP/s", "cuBLAS ms, same FLOPs"]
        for each in self.of_kind("kernels"):
            title = f"## Kernels of {label(each | {'stage': ''})}"
            lines += table(title, header, self.kernel_rows(each))

        skipped = ([label(each), each["reason"]] for each in self.of_kind("skipped"))
        lines += table("## Skipped", ["Job", "Why"], skipped)
        for each in self.faults():
            lines += ["", f"## Fault in {label(each)}: {each['fault']}"]
            if each.get("log"):
                lines += ["", "```", each["log"].rstrip(), "```"]
        return "\n".join(lines)
