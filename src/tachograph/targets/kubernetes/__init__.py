"""k8s://: a Job, whose pods carry their record out through a sidecar's log."""
