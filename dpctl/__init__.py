"""Inspect a Kubernetes node's devices from Python, under the same safety rules as the commands."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dpctl.version import __version__ as __version__

if TYPE_CHECKING:
    from dpctl.library import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """The library is loaded on first use, so that a command imports only what it needs."""
        # `from dpctl import errors` asks here before it looks for the module.
        is_module = not name.startswith("__") and find_spec(f"dpctl.{name}") is not None
        if not is_module and (name == "__all__" or not name.startswith("_")):
            library = import_module("dpctl.library")
            if name == "__all__" or name in library.__all__:
                return getattr(library, name)
        raise AttributeError(f"module 'dpctl' has no attribute {name!r}")
