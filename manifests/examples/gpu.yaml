# Four shards with two replicas each: eight GPUs. The Secret and the claim are yours to create.
apiVersion: mirach.dev/v1alpha1
kind: RetrievalIndex
metadata:
  name: ads-gpu
spec:
  dim: 128
  attributes: {country: string, interest: string, age: integer, location: geo}
  labels: {category: string, width: integer}
  kafka:
    brokers: kafka.kafka.svc:9093
    partitions: 48                    # the most shards that it can ever have
    propertiesSecret: {name: kafka-login, key: client.properties}
  shards: 4
  replicas: 2
  device: gpu
  resources:                          # the host keeps the whole shard too
    requests: {cpu: 4, memory: 32Gi}
    limits: {memory: 32Gi}
  nodes:
    surge: false                      # updates then need no spare GPU
    fronts: 2
  routers:
    replicas: 4
  indexers:
    replicas: 4
  snapshots:
    claimName: snapshots
