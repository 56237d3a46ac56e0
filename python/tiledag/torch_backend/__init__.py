"""The back end of `torch.compile(model, backend="tiledag")`. PyTorch finds it with no import.

report = tiledag.torch_backend.Report()
compiled = torch.compile(model, backend="tiledag", options={"report": report})
"""

from .. import _pickles
from ._compile import backend
from ._options import GraphReport, Report

__all__ = ["GraphReport", "Report", "backend"]
_pickles.publish(globals())
