"""The targeting language: text in, programs out. `program` describes the compiled form."""
