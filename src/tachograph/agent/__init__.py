"""The Kubernetes node agent: a DRA driver that publishes the node's GPUs, and holds pods to their shares."""
