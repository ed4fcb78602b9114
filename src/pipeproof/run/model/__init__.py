"""The model that is trained: how it is described, built, traced and cut into stages."""
