"""Which of Mirach's extras installs each optional package."""

_EXTRA_BY_PACKAGE = {
    "confluent_kafka": "kafka",
    "hiredis": "redis",
    "jinja2": "model",
    "kopf": "operator",
    "kubernetes": "operator",
    "matplotlib": "model",
    "opentelemetry": "telemetry",
    "prometheus_client": "telemetry",
    "redis": "redis",
    "safetensors": "model",
    "sentence_transformers": "text",
    "torch": "model",
    "triton": "gpu",
}


def install_advice(error: ModuleNotFoundError) -> str | None:
    """None for a package that no extra brings."""
    extra = _EXTRA_BY_PACKAGE.get((error.name or "").partition(".")[0])
    return extra and f"this needs {error.name}; in Mirach's checkout, run: pip install '.[{extra}]'"
