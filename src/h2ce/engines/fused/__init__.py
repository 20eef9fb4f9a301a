"""The torch engine in 16 or 8 bits on a GPU: kernels of our own, replayed as CUDA graphs."""
