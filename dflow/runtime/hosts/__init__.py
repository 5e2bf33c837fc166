"""Where instances live: in this process, in worker processes, or in Ray's actors."""
