"""The versions of installed packages, found without importing them."""

from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version


@cache
def package_version(package: str) -> str:
    """By the name that is imported, whichever distribution gives it. Empty if none does."""
    try:
        return version(package)
    except PackageNotFoundError:  # as with onnx-weekly and onnxruntime-gpu; this search is far slower
        return "; ".join(map(version, sorted(set(packages_distributions().get(package, ())))))
