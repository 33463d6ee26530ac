apiVersion: v2
name: mirach
description: The Mirach operator, which runs exact, real-time ad retrieval from a RetrievalIndex resource
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
