"""Frameworks' own schedule code as subjects. A framework is imported only when it is asked for."""
