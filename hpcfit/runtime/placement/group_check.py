"""Warning of ranks that read batch after batch without a process group."""

from hpcfit.runtime.loaders.base import BatchStream
from hpcfit.runtime.loaders.events import Listener, events
from hpcfit.runtime.placement.groups import warn_if_ungrouped

# Scripts often look at a batch or two before they set up their process group.
_BATCHES_BEFORE_GROUP = 20


class GroupCheck(Listener):
    purpose = "checking for a process group"
    batches = 0

    def batch_asked(self, stream: BatchStream) -> None:
        self.batches += 1
        if self.batches > _BATCHES_BEFORE_GROUP:
            warn_if_ungrouped()
            events.remove(self)
