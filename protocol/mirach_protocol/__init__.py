"""What crosses Mirach's boundaries: the spec, records, requests, replies and the targeting language."""
