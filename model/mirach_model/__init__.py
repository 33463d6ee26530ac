"""Expert towers: their training, evaluation and bundles."""
