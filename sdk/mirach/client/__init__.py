"""The calls of an `Index`, over gRPC. `exchanges` says what is sent, and each client how to wait for it."""

from mirach.client.asynchronous import AsyncClient
from mirach.client.blocking import Client

__all__ = ["AsyncClient", "Client"]
