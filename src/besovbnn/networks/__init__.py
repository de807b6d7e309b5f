"""ReLU networks: the sparse (CSR) form with its evaluation, and fully connected shapes."""
