"""Ads, users and delivery as a tower's arrays. Training and serving run this same code."""
