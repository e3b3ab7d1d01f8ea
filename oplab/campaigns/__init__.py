"""A long search over many targets, which goes on past a failure, saves what it finds, and can be resumed."""

from oplab.campaigns.running import campaign

__all__ = ["campaign"]
