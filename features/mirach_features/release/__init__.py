"""Checking features on samples, and releasing them one by one."""
