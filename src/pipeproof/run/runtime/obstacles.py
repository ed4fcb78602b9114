"""What keeps a network from being trained on PyTorch's runtime."""

from pipeproof.run.model.pipeline import Pipeline
from pipeproof.run.setup import Setup


def obstacle_to(pipeline: Pipeline, setup: Setup) -> str | None:
    if setup.modes.recompute:
        return "--recompute is the executor's own"
    if setup.modes.sharding == 3:
        return "--sharding 3 is the executor's own"
    messages = {
        tuple(tuple((v.shape, v.dtype, v.needs_gradient) for v in c.outputs) for c in route.stages)
        for routes in pipeline.routes
        for route in routes
    }
    if len(messages) > 1:
        return "it needs messages of the same shapes for every micro-batch"
    if not all(messages.pop()):
        return "it needs a message from each stage to the next"
    for bucket, names in pipeline.buckets.items():
        if len({setup.owners[stage] for stage in bucket.stages}) < len(bucket.stages):
            return f"it would scale the gradient of {names[0]} once for each stage on its rank"
    return next(iter(pipeline.doubts), None)
