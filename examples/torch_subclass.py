"""A subclass of a PyTorch schedule: LoopedBFS, with the backwards in the order of the forwards.

pipeproof check torch:examples/torch_subclass.py:AscendingBFS --pp 4 --microbatches 8
"""

from torch.distributed.pipelining.schedules import FULL_BACKWARD, ScheduleLoopedBFS


class AscendingBFS(ScheduleLoopedBFS):
    def _calculate_single_rank_operations(self, rank):
        last = self._n_microbatches - 1
        return [
            action._replace(microbatch_index=last - action.microbatch_index)
            if action and action.computation_type == FULL_BACKWARD
            else action
            for action in super()._calculate_single_rank_operations(rank)
        ]
