"""The contract by brute force. It shares no code with the product."""

from tests.oracle.brute_force import BruteForce, assert_same_reply
from tests.oracle.world import ATTRIBUTES, LABELS, World

__all__ = ["ATTRIBUTES", "LABELS", "BruteForce", "World", "assert_same_reply"]
