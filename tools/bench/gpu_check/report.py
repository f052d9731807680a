"""A run's findings, rewritten as results.json and results.md each time that one comes in."""

import json
import shutil
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from runner import Record

from gpu_check.shapes import WORKLOADS

SIMULATED = "**This ran on the simulator. Every time below is the host's, not a GPU's.**"
NAMING = ("stage", "case", "routing", "by", "target", "variant", "way", "mechanism")

Rows = Iterable[list[str]]


def table(title: str, header: list[str], rows: Rows) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|" + "---|" * len(header)]
    return ["", f"## {title}", "", *head, *lines] if lines else []


def rate(amount: float, ms: float, unit: float) -> str:
    return f"{1e3 * amount / ms / unit:.0f}" if amount and ms else ""


def label(finding: Record, fields: Iterable[str] = NAMING) -> str:
    return " ".join(finding[field] for field in fields if finding.get(field))


def outcome(finding: Record) -> str:
    said = finding.get("fault") or finding.get("reason") or finding.get("verdict")
    if not said and isinstance(finding.get("ms"), dict):
        return " + ".join(f"{finding['ms'][part]:.3f}" for part in ("forward", "backward")) + " ms"
    return said or ("ok" if finding["kind"] == "check" else "")


class Report:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.findings: list[Record] = []
        self.begin = time.monotonic()
        self.lock = threading.RLock()
        self.log_file = (folder / "log.txt").open("w", buffering=1)

    def stamp(self, text: str) -> str:
        return f"{time.monotonic() - self.begin:5.1f} s  {text}"

    def log(self, about: Record, line: str) -> None:
        """Keeps what a job printed."""
        if line.strip():
            with self.lock:
                self.log_file.write(self.stamp(f"{label(about)}: {line}"))

    def say(self, text: str) -> None:
        with self.lock:
            print(self.stamp(text), flush=True)
            print(self.stamp(text), file=self.log_file)

    def add(self, finding: Record) -> None:
        with self.lock:
            self.findings.append(finding)
            measured_on = "host" if self.is_simulated() else "gpu"
            document = {"measured_on": measured_on, "findings": self.findings}
            self.write("results.json", json.dumps(document))
            self.write("results.md", "\n".join([self.summary(), *self.details()]))
            if outcome(finding):
                self.say(f"{label(finding)}: {outcome(finding)}")

    def write(self, name: str, text: str) -> None:
        """A run that is killed leaves the old file or the new one."""
        draft = self.folder / f".{name}"
        draft.write_text(text + "\n")
        if (self.folder / name).exists():
            shutil.copymode(self.folder / name, draft)
        draft.replace(self.folder / name)

    def of_kind(self, *kinds: str, **fields: str) -> list[Record]:
        found = (each for each in self.findings if each["kind"] in kinds)
        return [each for each in found if all(each.get(k) == v for k, v in fields.items())]

    def faults(self) -> list[Record]:
        return [each for each in self.findings if each.get("fault")]

    def is_simulated(self) -> bool:
        return any(device["simulated"] for device in self.of_kind("device"))

    def mechanism_rows(self) -> Rows:
        verdicts: dict[str, list[str]] = {}
        for each in self.of_kind("mechanism"):
            verdicts.setdefault(each["mechanism"], []).append(f"{each['case']}: {each['verdict']}")
        return ([mechanism, "; ".join(said)] for mechanism, said in verdicts.items())

    def step_rows(self) -> Rows:
        for each in self.of_kind("step"):
            workload, ms = WORKLOADS[each["case"]], each["ms"]
            is_ours = "l2_error" in each
            error = each.get("l2_error", each.get("peer_error"))
            yield [
                label(each, ("case", "routing")),
                label(each, ("by", "target", "variant")) if is_ours else each["by"],
                " / ".join(f"{value:.3f}" for value in ms.values()),
                " / ".join(rate(workload.flops(part), value, 1e12) for part, value in ms.items()),
                "" if is_ours else " / ".join(f"{x:.2f}" for x in each["over_ours"].values()),
                "" if error is None else f"{error:.1e}",
            ]

    def variant_rows(self) -> Rows:
        for each in self.of_kind("variant"):
            first = self.of_kind("variant", case=each["case"])[0]
            times = " / ".join(f"{value:.3f}" for value in each["ms"].values())
            ratio = each["ms"]["step"] / first["ms"]["step"]
            yield [each["case"], each["variant"], times, f"{ratio:.3f}"]

    def summary(self) -> str:
        lines = ["# gpu-check"]
        for device in self.of_kind("device"):
            lines += ["", f"{device['name']} ({device['target']}). Faults: {len(self.faults())}."]
        if self.is_simulated():
            lines += ["", SIMULATED]
        lines += table("Mechanisms", ["Mechanism", "Verdict"], self.mechanism_rows())
        header = ["Case", "By", "ms", "TFLOP/s", "Time over gradfuse's", "L2 error"]
        lines += table("Forward / backward / step", header, self.step_rows())
        header = ["Case", "Variant", "Forward / backward / step ms", "Step over the first"]
        lines += table("Variants", header, self.variant_rows())
        for each in self.of_kind("printed"):
            lines += ["", f"## {label(each)}", "", "```", each["text"].strip(), "```"]
        faults = ([label(each), each["fault"]] for each in self.faults())
        return "\n".join(lines + table("Faults", ["Job", "Fault"], faults))

    def kernel_rows(self, finding: Record) -> Rows:
        gemms = self.of_kind("gemm", case=finding["case"])
        for each in finding["kernels"]:
            ms, flops = each["ms"], each["flops"]
            peers = [f"{gemm['ms']:.3f}" for gemm in gemms if gemm["flops"] == flops]
            yield [
                *(str(each[field]) for field in ("phase", "kernel", "launches")),
                f"{ms:.3f}",
                rate(each["bytes"], ms, 1e9),
                rate(flops, ms, 1e12),
                ", ".join(peers),
                "; ".join(each["notes"]),
            ]

    def kernels_by_variant(self, case: str) -> list[str]:
        variants = self.of_kind("variant", case=case)
        rows: dict[str, list[str]] = {}
        for column, variant in enumerate(variants):
            for each in variant["kernels"]:
                row = rows.setdefault(label(each, ("phase", "kernel")), [""] * len(variants))
                row[column] = f"{each['ms']:.3f}"
        header = ["Kernel", *(variant["variant"] for variant in variants)]
        return table(f"Kernels' ms by variant: {case}", header, ([k, *v] for k, v in rows.items()))

    def details(self) -> list[str]:
        lines = []
        header = ["Phase", "Kernel", "Launches", "ms", "GB/s", "TFLOP/s"]
        header += ["cuBLAS ms, same FLOPs", "Notes"]
        for each in self.of_kind("kernels"):
            title = f"Kernels of {label(each, NAMING[1:])}: {WORKLOADS[each['case']]}"
            lines += table(title, header, self.kernel_rows(each))
        for each in self.of_kind("peer kernels"):
            launches = ([name, f"{ms:.3f}"] for name, ms in each["kernels"])
            lines += table(f"Launches of {label(each, ('case', 'by'))}", ["Kernel", "ms"], launches)
        for case in WORKLOADS:
            lines += self.kernels_by_variant(case)
        calls = ([label(each), f"{each['microseconds']:.0f}"] for each in self.of_kind("call"))
        lines += table("A small step from Python", ["Job", "Microseconds"], calls)
        checks = sorted(self.of_kind("check"), key=label)
        rows = ([label(each), f"{each['l2_error']:.1e}", outcome(each)] for each in checks)
        lines += table("Checks", ["Job", "L2 error", "Verdict"], rows)
        skipped = ([label(each), each["reason"]] for each in self.of_kind("skipped"))
        lines += table("Skipped", ["Job", "Why"], skipped)
        for each in self.of_kind("failure"):
            if each.get("log", "").strip():
                lines += ["", f"## The last output of {label(each)}", ""]
                lines += ["```", each["log"].strip(), "```"]
        return lines
