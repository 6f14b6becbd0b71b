"""Turning a graph into LLVM text or CUDA C."""
