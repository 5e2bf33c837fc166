from dflow._core.scheduler import Scheduler
from dflow._core.stage import Crew

__all__ = ["serve_instance", "serve_pool"]

def serve_pool(scheduler: Scheduler) -> None: ...
def serve_instance(scheduler: Scheduler, crew: Crew, index: int) -> None: ...
