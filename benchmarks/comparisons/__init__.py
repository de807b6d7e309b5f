"""The parts of peers.py, each of which compares besovbnn with other libraries."""
