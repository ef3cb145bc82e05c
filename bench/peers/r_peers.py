"""Runs R, with arrays going in and out as files of doubles."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import TypeAlias

import numpy
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[numpy.float64]

# `timed` gives the best time of several calls in seconds, and then the result.
_PRELUDE = """
timed <- function(f) {
  seconds <- replicate(12, { gc(); start <- Sys.time(); f(); as.double(Sys.time() - start) })
  c(min(seconds), f())
}
"""


def is_installed() -> bool:
    return shutil.which("Rscript") is not None


def evaluate(expression: str, **vectors: ArrayLike) -> Array:
    """The numbers of an R expression in the named vectors. A matrix comes column by column."""
    with tempfile.TemporaryDirectory() as folder:
        lines = [_PRELUDE]
        for name, vector in vectors.items():
            numbers = numpy.asarray(vector, dtype=numpy.float64)
            numbers.tofile(Path(folder) / name)
            lines.append(f"{name} <- readBin('{name}', 'double', {numbers.size})")
        lines.append(f"writeBin(as.double(unlist({{ {expression} }})), 'result')")
        (Path(folder) / "script.R").write_text("\n".join(lines))
        subprocess.run(["Rscript", "script.R"], cwd=folder, check=True)
        return numpy.fromfile(Path(folder) / "result")
