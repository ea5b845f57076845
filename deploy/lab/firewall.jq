# From lists of namespaces, pods and NetworkPolicies to an nftables ruleset.

def selects($labels):
  ((.matchLabels // {}) | to_entries | all($labels[.key] == .value))
  and all(.matchExpressions[]?; $labels[.key] as $value
    | any(.values[]?; . == $value) as $is_listed
    | {In: $is_listed, NotIn: ($is_listed | not), Exists: ($value != null), DoesNotExist: ($value == null)}[.operator]);

# Each is a match on `$field`, with the pod if it stands for one. A rule that names none is for all.
def peers($list; $home; $field; $pods):
  if ($list | length) == 0 then {match: ""}, ($pods[] | {match: "ip \($field) \(.address)", pod: .})
  else $list[] as $peer
    | if $peer.ipBlock then
        $peer.ipBlock | select(.cidr | contains(":") | not)
        | {match: (["ip \($field) \(.cidr)", "ip \($field) != \(.except[]?)"] | join(" "))}
      else
        $pods[] | . as $pod
        | select(if $peer.namespaceSelector then $peer.namespaceSelector | selects($pod.namespace_labels)
                 else .namespace == $home end)
        | select($peer.podSelector // {} | selects($pod.labels))
        | {match: "ip \($field) \(.address)", pod: .}
      end
  end;

# A port's name is looked up in the pod that is called.
def ports($list; $callee):
  if ($list | length) == 0 then ""
  else $list[] | . as $port | (.protocol | ascii_downcase) as $protocol
    | if .port == null then "meta l4proto \($protocol)"
      elif (.port | type) == "number" then "\($protocol) dport \(.port)\(if .endPort then "-\(.endPort)" else "" end)"
      else $callee.ports[]? | select(.name == $port.port and .protocol == $port.protocol)
        | "\($protocol) dport \(.containerPort)"
      end
  end;

def chain($type; $pods; $policies):
  ($type == "Ingress") as $is_inward
  | (if $is_inward then ["daddr", "saddr"] else ["saddr", "daddr"] end) as [$own, $other]
  | $pods[] as $pod
  | $policies
  | map(select(.metadata.namespace == $pod.namespace) | .spec
      | select(any(.policyTypes[]; . == $type) and (.podSelector | selects($pod.labels))))
  | select(length > 0)
  | (.[][$type | ascii_downcase][]? as $rule
      | peers($rule.from // $rule.to; $pod.namespace; $other; $pods) as $peer
      | ports($rule.ports; if $is_inward then $pod else $peer.pod end) as $port
      | "ip \($own) \($pod.address) \($peer.match) \($port) return"),
    "ip \($own) \($pod.address) drop";

def all_of($kind): map(select(.kind == $kind + "List").items[]);

(all_of("Namespace") | map({key: .metadata.name, value: .metadata.labels}) | from_entries) as $namespaces
| all_of("NetworkPolicy") as $policies
| (all_of("Pod") | map(
    select(.status.podIP and (.spec.hostNetwork | not) and (.status.phase | IN("Pending", "Running")))
    | {address: .status.podIP, namespace: .metadata.namespace, labels: (.metadata.labels // {}),
       namespace_labels: $namespaces[.metadata.namespace], ports: [.spec.containers[].ports[]?]})) as $pods
| "table ip policies", "delete table ip policies",
  (select($policies != [])
    | "table ip policies {",
      "chain outward {", chain("Egress"; $pods; $policies), "}",
      "chain inward {", chain("Ingress"; $pods; $policies), "}",
      "chain forward {", "type filter hook forward priority 0", "ct state established,related accept",
      "jump outward", "jump inward", "}",
      "}")
