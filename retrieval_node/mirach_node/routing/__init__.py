"""The router: shards behind one address.

Among routes, `routes` follows the file, `admission` says which have caught up, `choice` orders them for a
request, and `failover` tries them. Within a `route`, `translation` runs the towers, `replicas` picks,
`fanout` asks, and `merge` joins.
"""
