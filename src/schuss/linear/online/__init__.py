"""Learning from a stream, one batch at a time, in constant memory."""

from schuss.linear.online.state import OnlineState

__all__ = ["OnlineState"]
