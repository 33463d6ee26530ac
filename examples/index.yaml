apiVersion: mirach.dev/v1alpha1
kind: RetrievalIndex
metadata: {name: ads}
spec:
  dim: 4
  attributes:          # facts about the user, which ads target
    country: string
    interest: string
    age: integer
    location: geo
  labels:              # facts about the ad, which requests filter
    category: string
    width: integer
