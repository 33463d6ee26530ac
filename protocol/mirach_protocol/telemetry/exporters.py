"""Sets up the OpenTelemetry SDK from the standard OTEL_* settings. With none, nothing is exported."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version

from opentelemetry import metrics, trace

from mirach_protocol.errors import InvalidInput
from mirach_protocol.extras import install_command
from mirach_protocol.telemetry import spans
from mirach_protocol.telemetry.logs import json_logs

_log = logging.getLogger("mirach.telemetry")


@contextmanager
def start(service_name: str) -> Iterator[None]:
    """Logs go to standard error as JSON. Whatever is buffered is exported at the end."""
    with json_logs(service_name), ExitStack() as ending:
        exporters = {signal: _exporters(signal) for signal in ("TRACES", "METRICS")}
        disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        if any(exporters.values()) and not disabled:
            try:
                _start_sdk(service_name, exporters, ending)
            except ImportError as error:  # a platform may set OTEL_* for every program that it runs
                _log.warning(
                    "the OTEL_* settings are ignored (%s); to export, run: %s",
                    error,
                    install_command("telemetry"),
                )
        yield


def _exporters(signal: str) -> list[str]:
    """An OTLP endpoint alone turns on traces and metrics."""
    settings = os.environ
    endpoint = settings.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or settings.get(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    names = settings.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "none")
    return [name for name in map(str.strip, names.lower().split(",")) if name not in ("", "none")]


def _start_sdk(service_name: str, exporters: dict[str, list[str]], ending: ExitStack) -> None:
    from opentelemetry.sdk._configuration import _OTelSDKConfigurator
    from opentelemetry.sdk.resources import OTELResourceDetector

    if not any(os.environ.get(f"OTEL_{signal}_EXPORTER") for signal in exporters):
        import_module("opentelemetry.exporter.otlp")  # another package may have brought the SDK alone
    ours = {"service.name": service_name, "service.version": version("mirach")}
    unnamed = {  # the SDK adds those that the settings name
        signal: [] if os.environ.get(f"OTEL_{signal}_EXPORTER") else names
        for signal, names in exporters.items()
    }
    try:
        _OTelSDKConfigurator().configure(
            resource_attributes=ours | dict(OTELResourceDetector().detect().attributes),
            trace_exporter_names=unnamed["TRACES"],
            metric_exporter_names=unnamed["METRICS"],
        )
    except (RuntimeError, OSError, ValueError) as error:
        raise InvalidInput(f"the OTEL_* settings cannot be used: {error}") from None
    spans.exported = bool(exporters["TRACES"])
    for provider in (metrics.get_meter_provider(), trace.get_tracer_provider()):
        ending.callback(provider.shutdown)  # type: ignore[union-attr]
