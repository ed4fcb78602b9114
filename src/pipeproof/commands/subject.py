"""From a subject's name to its Program."""

from pipeproof.core.settings import Settings
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.lowering import lower
from pipeproof.sources.subjects import load_subject


def lower_subject(name: str, settings: Settings) -> Lowered:
    """Raises Refused where the subject does not accept the size."""
    return lower(load_subject(name), name, settings)
