"""The two custom resources: their types beyond an index's spec, their CRDs and their reference page."""
