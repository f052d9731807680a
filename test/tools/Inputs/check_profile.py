"""usage: check_profile.py PROFILE REPORT

Checks that the table of --bench agrees with itself, and with the plan's report.
"""

import json
import math
import re
import sys
from pathlib import Path

text, report = Path(sys.argv[1]).read_text(), json.loads(Path(sys.argv[2]).read_text())
rows = [line.split() for line in text.splitlines() if re.match(r" *\S+ +\S+%", line)]
kernels, step = map(float, re.search(r"(\S+) in kernels, of a step of (\S+)", text).groups())
times = [float(row[0]) for row in rows]
assert times == sorted(times, reverse=True)
assert math.isclose(sum(times), kernels, abs_tol=0.001 * len(rows))
# Both are of one and the same step, so a slow machine does not part them.
assert 0.9 * step <= kernels <= step
assert sum(int(row[4]) for row in rows) == len(report["launches"])

for ms, (_, share, flops, traffic, _, phase, name) in zip(times, rows, strict=True):
    own = [x for x in report["launches"] if (x["phase"], x["name"]) == (phase, name)]
    assert math.isclose(float(share[:-1]), 100 * ms / kernels, abs_tol=0.2)
    for rate, count in [
        (flops, sum(x["matmul_flops"] for x in own)),
        (traffic, sum(x["bytes_read"] + x["bytes_written"] for x in own)),
    ]:
        found = 0 if rate == "-" else float(rate) * ms * 1e6
        assert ms < 0.1 or math.isclose(found, count, rel_tol=0.02, abs_tol=0.06 * ms * 1e6)
