"""Other systems' formats, turned into requests, labels and expressions."""
