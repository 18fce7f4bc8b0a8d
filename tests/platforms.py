"""Marks for the tests that need what Windows, or Wine, does not have."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
# Wine's C library lacks the functions that NumPy calls for complex numbers, and aborts at them.
HAS_COMPLEX = not IS_WINDOWS or not hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
COMPLEX = ["c8", "c16"] if HAS_COMPLEX else []


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows {reason}")


def _can_link():
    """Windows asks for a privilege, and Wine reports success without making the link."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink("target", Path(folder, "link"))
        except OSError:
            return False
        return Path(folder, "link").is_symlink()


HAS_LINKS = _can_link()
needs_links = pytest.mark.skipif(not HAS_LINKS, reason="cannot make symbolic links here")
needs_flock = not_on_windows("has no flock")
needs_fork = not_on_windows("has no fork")
needs_limits = not_on_windows("has no resource limits")
needs_named_pipes = not_on_windows("has no named pipes among its files")
needs_signals = not_on_windows("has no timer signals, and sends no signal to a thread or process")
