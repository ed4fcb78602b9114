"""Self-contained pages that work offline."""
