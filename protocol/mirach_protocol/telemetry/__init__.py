"""Logs, traces and metrics. A service calls `start` once; all other code uses the OpenTelemetry API."""

from mirach_protocol.telemetry.exporters import start

__all__ = ["start"]
