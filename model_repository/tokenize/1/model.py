"""Triton loads this file. The model itself is part of the h2ce package."""

from h2ce.serve.steps import TokenizeStep


class TritonPythonModel(TokenizeStep):
    pass
