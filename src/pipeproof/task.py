"""What a file for `pipeproof run --model` imports. Needs torch."""

from pipeproof.run.model.task import Colwise, Even, Rowwise, SplitPoint, Task, TensorParallel

BEGINNING, END = SplitPoint.BEGINNING, SplitPoint.END

__all__ = ["BEGINNING", "END", "Colwise", "Even", "Rowwise", "SplitPoint", "Task", "TensorParallel"]
