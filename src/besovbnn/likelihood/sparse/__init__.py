"""The squared error of a sparse network on the CPU, and its evaluation on a GPU."""
