"""Tables, slopes and verdicts, computed from stored cells."""
