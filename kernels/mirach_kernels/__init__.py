"""Matching, scoring and selection over plain arrays, once for each kind of device."""
