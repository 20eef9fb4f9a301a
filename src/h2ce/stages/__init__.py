"""The steps around the engines, as NumPy functions that know neither torch nor Triton."""
