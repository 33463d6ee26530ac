"""The writer, and its dealings with Kafka: taking partitions over, and committing to them."""
