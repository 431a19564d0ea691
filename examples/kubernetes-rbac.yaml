# The least that `--on kubernetes` and the `pods` observer need, for generators and a target in the namespace `perf`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: loadline, namespace: perf}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: loadline, namespace: perf}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/attach], verbs: [create, get]}
  # Optional: to say why pods were refused, and which nodes are behind a Service.
  - {apiGroups: [""], resources: [events, services], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: loadline, namespace: perf}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: loadline}
subjects: [{kind: ServiceAccount, name: loadline, namespace: perf}]
---
# Only for the observer. nodes/proxy opens the kubelet's whole API, which can run commands in any pod of the node:
# list the target's nodes under resourceNames, and give it only to those who may do that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: loadline-observer}
rules:
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: loadline-observer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: loadline-observer}
subjects: [{kind: ServiceAccount, name: loadline, namespace: perf}]
