"""OpenRTB 2.6."""
