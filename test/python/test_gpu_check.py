"""The stages of tools/gpu-check that need PyTorch, on the simulator."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from layers import ROOT

import gradfuse

BUILD = Path(gradfuse.__file__).parents[2]
ENVIRONMENT = os.environ | {
    "PYTHON": sys.executable,
    "GRADFUSE_SIM_ARCH": "sm_90a",
    # For the variant that leaves the fence out.
    "GRADFUSE_SIM_CP_ASYNC_FENCE": "0",
}

pytestmark = pytest.mark.skipif(
    not (BUILD / "lib/libgradfuse_gpu_runner.so").exists(), reason="needs a build folder"
)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    kit = tmp_path_factory.mktemp("kit")
    command = [ROOT / "tools/gpu-check", "pack", kit, f"--build={BUILD}", "--small"]
    subprocess.run([*command, "--variant=--no-fuse"], env=ENVIRONMENT, check=True)
    return kit


@pytest.fixture
def kit(packed, tmp_path):
    return shutil.copytree(packed, tmp_path / "kit")


def run(kit, *flags):
    """The exit status, and a function that picks findings by their fields."""
    command = [kit / "run", f"--driver={kit}/python/gradfuse/simulator.so", "--seconds=900", *flags]
    status = subprocess.run(command, env=ENVIRONMENT, check=False).returncode
    findings = json.loads((kit / "results/results.json").read_text())["findings"]
    return status, lambda **fields: [each for each in findings if fields.items() <= each.items()]


def break_plans(kit, mechanism, file):
    script = ROOT / "test/tools/Inputs/break_plans.py"
    subprocess.run([sys.executable, script, kit, mechanism, file], check=True)


def test_the_stages_run_with_no_compiler(kit):
    assert not list(kit.rglob("_compiler*"))
    stages = ["time", "python", "real-layer", "variants"]
    status, find = run(kit, "--stages", *stages, "--peers", "cuBLAS", "eager")
    assert status == 0
    for case in ("small-moe", "small-head"):
        ours, bound, eager = find(kind="step", case=case, routing="")
        assert [each["by"] for each in (ours, bound, eager)] == ["gradfuse", "cuBLAS", "eager"]
        assert eager["over_ours"]["step"] == pytest.approx(eager["ms"]["step"] / ours["ms"]["step"])
        assert 0 < ours["l2_error"] < 0.02
        assert 0 < eager["peer_error"] < 0.2
    ours, sdpa = find(kind="step", case="small-attention")
    assert (ours["by"], sdpa["by"]) == ("gradfuse", "SDPA")
    assert 0 < ours["l2_error"] < 0.02
    (fused,), (unfused,) = find(kind="kernels", routing="skewed"), find(variant="--no-fuse")
    assert len(unfused["kernels"]) > len(fused["kernels"])
    assert find(stage="variants", variant="no gather-fence")
    assert len(find(kind="check", way="default stream", fault="")) == 2
    assert "grad.gate_up" in find(kind="printed")[0]["text"]


def test_a_fault_at_full_size_is_traced_and_the_case_is_timed_without_it(kit):
    break_plans(kit, "tma-store", os.devnull)
    status, find = run(kit, "--stages", "time", "--only", "small-head", "--peers")
    assert status == 1
    assert [each["mechanism"] for each in find(verdict="AT FAULT")] == ["tma-store"]
    assert [each["variant"] for each in find(kind="step")] == ["no tma-store"]


def test_a_peer_that_ends_the_process_costs_only_its_own_times(kit):
    peers = kit / "tools/bench/peers.py"
    opening = "    slots, gates, ends = route(x, router, chosen)\n    numbers"
    peers.write_text(peers.read_text().replace(opening, f"    __import__('os').abort()\n{opening}"))
    status, find = run(kit, "--stages", "time", "--only", "small-moe", "--peers", "eager")
    assert status == 1
    assert [each["by"] for each in find(kind="step", routing="")] == ["gradfuse", "cuBLAS"]


def test_wheels_arrive_whole(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/bench")
    from gpu_check import wheels

    for name in ("first", "second"):
        with zipfile.ZipFile(tmp_path / f"{name}.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", name * 1000)
    wheels.extract(wheels.compress(tmp_path), str(tmp_path / "site"))
    for name in ("first", "second"):
        assert (tmp_path / "site" / name / "__init__.py").read_text() == name * 1000


def test_a_hang_hides_no_other_probe(kit):
    assert run(kit, "--stages", "probe")[0] == 0  # It fills the cache, for the short limit below.
    break_plans(kit, "dependent-launch", "endless")
    tasks = kit / "tools/bench/gpu_check/tasks.py"
    hang = '    while job["plan"].endswith("endless"):\n        __import__("signal").pause()\n'
    opening = "def open_runner(job: Record) -> Runner:\n"
    tasks.write_text(tasks.read_text().replace(opening, opening + hang))
    status, find = run(kit, "--stages", "probe", "--patience=0.05")
    assert status == 1
    assert find(fault="no end in 15 s")
    assert [each["mechanism"] for each in find(verdict="AT FAULT")] == ["dependent-launch"]
    assert find(mechanism="gather", verdict="ok")
