"""The custom operators. Each has a plain reference, and kernels for CPUs and GPUs that must equal it."""
