"""The router: one index's shards behind one address. `replicas` picks, `fanout` asks, and `merge` joins."""
