"""From a pipeline to the whole step of data, tensor and pipeline parallelism."""
