# Workers have a namespace of their own: whoever may create pods in one can read its secrets.
apiVersion: v1
kind: Namespace
metadata: {name: fairq}
---
apiVersion: v1
kind: Namespace
metadata:
  name: fairq-workers
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fairq-server, namespace: fairq}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fairq-provider, namespace: fairq-workers}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fairq-provider, namespace: fairq-workers}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fairq-provider}
subjects:
  - {kind: ServiceAccount, name: fairq-server, namespace: fairq}
