"""Triton loads this file. The step itself is part of the h2ce package."""

from h2ce.triton.steps import Copeland


class TritonPythonModel(Copeland):
    pass
