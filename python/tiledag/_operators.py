"""The library's operators, by name. The build writes this module's stub from the same registry."""

from ._functions._operator import OPERATORS

globals().update(OPERATORS)
__all__ = list(OPERATORS)
