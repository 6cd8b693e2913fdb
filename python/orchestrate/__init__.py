"""A benchmark inside your own training loop. It needs only the standard library."""

from ._benchmark import Benchmark
from ._summary import Epoch, Summary

__all__ = ["Benchmark", "Epoch", "Summary"]
