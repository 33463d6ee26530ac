"""`mirach demo`: the tour shows the engine on a scenario, and the model's tour learns from a story."""
