"""Who is next. This knows users, projects and amounts, but no job and no instance."""

from .order import CapTally, Projection, ShareOrder, precedes, rivals
from .principals import Principal, Project, QosCap, RunningCap, User
from .tree import Account, ShareNode, ShareTree
