"""From a model or a plan to a Program with streams and communicators."""
