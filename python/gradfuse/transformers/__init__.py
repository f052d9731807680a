"""Fuses the parts of a Hugging Face model: `apply(model)`, and `report(model)` to see which.

Importing this also lets a model take `experts_implementation="gradfuse"` and
`quantization_config=ExpertsQuantization(...)`.
"""

from gradfuse.transformers._apply import apply
from gradfuse.transformers._quantizer import ExpertsQuantization
from gradfuse.transformers._report import Entry, Report, report

__all__ = ["Entry", "ExpertsQuantization", "Report", "apply", "report"]
