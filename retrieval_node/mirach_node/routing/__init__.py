"""The router: shards behind one address.

`routes` follows the file, and `choice` gives each request a `route`. Within one, `replicas` picks, `fanout`
asks, and `merge` joins.
"""
