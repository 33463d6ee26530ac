"""Fitting the towers, then their calibration."""
