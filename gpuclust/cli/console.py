"""Printing text that may have come from a user's file."""

import re
import sys


def one_line(text: str) -> str:
    """Text with no line breaks, and no codes that a terminal would obey."""
    return re.sub(r"\s*[\x00-\x1f\x7f-\x9f\u2028\u2029]+\s*", " ", text).strip()


def complain(message: str) -> None:
    """Print one line on standard error."""
    print(f"gpuclust: {one_line(message)}", file=sys.stderr)
