"""The built-in models. Each is loaded from its file, as a user's own is."""
