import pytest
import torch

import gradfuse


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def simulator(monkeypatch):
    """What GRADFUSE_DEVICE=sim does at import."""
    monkeypatch.setattr(gradfuse._devices, "simulating", True)


@pytest.fixture
def compilations(monkeypatch):
    """The steps that are compiled during the test."""
    steps = []
    original = gradfuse._step.CompiledStep.__init__

    def record(self, *args):
        original(self, *args)
        steps.append(self)

    monkeypatch.setattr(gradfuse._step.CompiledStep, "__init__", record)
    return steps
