"""The gRPC server. `service` turns calls into questions for an `Answerer`: a `node`, or a router."""
