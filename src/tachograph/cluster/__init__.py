"""What the node agent and the Kubernetes target both know of a cluster."""
