from ..runtime.fairness import Threads as Threads
