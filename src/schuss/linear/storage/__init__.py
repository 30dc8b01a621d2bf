"""Where the rows live.

A solver sees only `Rows.total`: the sum, over blocks of rows, of one of `Block`'s few operations. So a new
kind of storage is a class with that one method, and every loss, penalty and batch solver works on it.
"""

from schuss.linear.storage.block import Block, Scorer
from schuss.linear.storage.rows import InMemory, OnDevice, Rows, Streamed, in_memory

__all__ = ["Block", "InMemory", "OnDevice", "Rows", "Scorer", "Streamed", "in_memory"]
