"""Pure builders: an index and its sets of nodes in, the manifests of its children out."""
