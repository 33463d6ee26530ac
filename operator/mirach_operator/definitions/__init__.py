"""The two custom resources: their types beyond an index's spec, and their CRDs."""
