"""Inverted indexes over expressions and label sets, and the kernel programs that query them."""
