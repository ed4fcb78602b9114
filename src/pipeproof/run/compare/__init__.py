"""The unpipelined process, and how a run is held against it."""
