"""The inner loops of `gradient/` and `approximate/` on a GPU, for all the chains at once."""
