"""The fields of a RetrievalIndex. Local checks, the CRD and the reference page all come from these types."""
