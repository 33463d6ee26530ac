"""`mirach demo`: a scenario supplies ads and users, and the tour shows the engine on them."""
