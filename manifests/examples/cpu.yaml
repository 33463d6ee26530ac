# Two shards on CPUs, each with two replicas. It takes examples/ads.jsonl and examples/requests.jsonl.
apiVersion: mirach.dev/v1alpha1
kind: RetrievalIndex
metadata:
  name: ads
spec:
  dim: 4
  attributes: {country: string, interest: string, age: integer, location: geo}
  labels: {category: string, width: integer}
  kafka:
    brokers: kafka.kafka.svc:9092
  shards: 2
  replicas: 2
