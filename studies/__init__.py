"""Comparing methods on your own data, and showing the result."""

from .compare import compare
from .pages import html_report

__all__ = ["compare", "html_report"]
