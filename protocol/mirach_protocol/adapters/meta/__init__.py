"""Targeting specs as Meta's Marketing API writes them."""
