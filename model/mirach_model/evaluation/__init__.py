"""A model's quality on held-out clicks, as the real engine ranks them."""
