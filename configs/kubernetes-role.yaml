# All that `tune --launcher kubernetes` needs, within one namespace:
#   kubectl apply --namespace NAMESPACE --filename kubernetes-role.yaml
#   kubectl create rolebinding slotune --namespace NAMESPACE --role slotune --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slotune
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # Carries slotune's code and each trial into a pod, and the results out. A WebSocket asks with get.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Says why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Only for launcher.labels: a trial's pod may become ready once it is known that no Service selects them.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # Only for --deployment.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
