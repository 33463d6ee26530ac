"""Everything that touches a network: watches, writes, pods' status ports and Redis."""
