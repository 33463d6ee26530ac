apiVersion: mirach.dev/v1alpha1
kind: RetrievalIndex
metadata: {name: ads}
spec:
  dim: 64
  attributes:
    country: string
