"""The shard, its query planner, and the services in front of it."""
