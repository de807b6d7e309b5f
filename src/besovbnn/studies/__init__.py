"""Study files, cells, executors, the result store and slopes."""
