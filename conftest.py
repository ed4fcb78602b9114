import os

from hypothesis import HealthCheck, Phase, settings

# Tests run side by side, and a library's idle threads would spin on the cores of the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **_COMMON)
settings.register_profile("thorough", max_examples=3000, **_COMMON)
# Under mutation testing a failure is the hoped-for result, so nothing is shrunk.
settings.register_profile("mutation", settings.get_profile("quick"), phases=[Phase.generate])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
