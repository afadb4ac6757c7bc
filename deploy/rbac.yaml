apiVersion: v1
kind: Namespace
metadata:
  name: tachograph
  labels:
    # For the agent's host paths and host pids.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tacho-agent
  namespace: tachograph
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tacho-agent
rules:
  # own-node-policy.yaml narrows the writes to each agent's own slices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, deletecollection]
  # Kubelet passes only a claim's name.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # To own the slices, and to see whether another plugin hands out the same GPUs.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # To leave alone the variables that a pod sets itself.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # To tell a pod's owner that it is over its share, and the node's that a GPU is faulty.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tacho-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tacho-agent
subjects:
  - kind: ServiceAccount
    name: tacho-agent
    namespace: tachograph
