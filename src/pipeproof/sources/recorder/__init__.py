"""Turns the calls that real code makes into a Program."""
