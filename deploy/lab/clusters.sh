# shellcheck shell=bash
# Starts, enters and stops the clusters, from outside. `boot` is what runs inside one.
#
# A cluster's processes, mounts, network and loop devices all live in namespaces that one process,
# its keeper, holds. Killing the keeper ends them all, so only files and cgroups can outlast it.

STATE_MARKER=$LAB_STATE/.drover-lab

# Prints a name for a live process that no later one can have, even after a reboot.
process_identity() {
  local fields
  read -ra fields 2>/dev/null <"/proc/$1/stat" || return
  local state=${fields[2]} start_time=${fields[21]}
  [[ $state != Z ]] && echo "$1 $start_time $(</proc/sys/kernel/random/boot_id)"
}

# Prints the PID of a cluster's keeper, or fails if it is dead.
keeper_of() {
  local recorded
  read -r recorded 2>/dev/null <"$LAB_STATE/$1/keeper" || return
  [[ $(process_identity "${recorded%% *}") == "$recorded" ]] && echo "${recorded%% *}"
}

members() {
  local member
  for member in "${MEMBERS[@]}"; do [[ ! -d $LAB_STATE/$member ]] || echo "$member"; done
}

clusters_are_alive() {
  local member
  for member in "${CLUSTERS[@]}" $(members); do keeper_of "$member" >/dev/null || return; done
}

lab_is_up() { [[ -e $LAB_STATE/ready ]] && clusters_are_alive; }

report_status() {
  lab_is_up || { echo down; exit 1; }
  echo up
}

require_nodes() {
  lab_is_up || die "the lab is down; run '$LAB up'"
  [[ $(<"$LAB_STATE/ready") != no-nodes ]] || die "the lab was started with --no-nodes, so it takes no images"
}

# enter CLUSTER KUBECONFIG NSENTER_ARGUMENT...: replaces this process with one in that cluster.
enter() {
  local cluster=$1 keeper
  [[ " ${MEMBERS[*]} " == *" $cluster "* ]] || die "there is no '$cluster'; choose one of: ${MEMBERS[*]}"
  keeper=$(keeper_of "$cluster") || die "$cluster is down; run '$LAB up'"
  # No proxy can be reached from the lab, and no discovery cache should outlive it.
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export KUBECONFIG=$2 KUBECACHEDIR=$LAB_STATE/kubectl-cache
  exec nsenter --target "$(pgrep --parent "$keeper")" "${@:3}"
}

run_on_src_network() { enter src "$LAB_STATE/kubeconfig" --net -- "$@"; }

run_in_node() { enter "$1" "$LAB_STATE/$1/kubeconfig" --all -- "${@:2}"; }

restart_api_server() {
  lab_is_up || die "the lab is not up"
  [[ " ${CLUSTERS[*]} " == *" $1 "* ]] || die "$1 is not a cluster; use src or dst"
  local state=$LAB_STATE/$1/kube-apiserver
  touch "$state.restart"
  (run_in_node "$1" kill -KILL "$(<"$state.pid")")
  await "the API server to end" test ! -e "$state.restart"
  await "the API server" run_in_node "$1" kubectl get --raw /readyz
}

launch_cluster() {
  local cluster=$1 mode=$2 directory=$LAB_STATE/$1 keeper tools
  tools=$(tools_of "${cluster%-2}")
  # The checksum keeps apart the cgroups of labs that run side by side.
  cgroup_directories "drover-lab-$(cksum <<<"$LAB_STATE" | cut -d' ' -f1)-$cluster" >"$directory/cgroups"
  (
    join_cgroups "$directory/cgroups"
    exec env --ignore-environment PATH="${tools:+$tools/bin:}$PATH" LAB_STATE="$LAB_STATE" \
      setsid unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
      tini -- "$LAB_SOURCES/boot" "$cluster" "$mode"
  ) </dev/null &>"$directory/boot.log" {LOCK}>&- &
  disown
  keeper=$!
  process_identity "$keeper" >"$directory/keeper"
  await_cluster "$cluster" "the namespaces" pgrep --parent "$keeper" --exact tini
  move_to_leaf "$keeper" "$directory/cgroups"
}

# await_cluster CLUSTER WHAT CMD...: as `await`, but gives up as soon as the cluster dies.
await_cluster() {
  local cluster=$1
  await "$2 in $cluster" dead_or "$cluster" "${@:3}"
  keeper_of "$cluster" >/dev/null || die "$cluster stopped while starting"
}

dead_or() { ! keeper_of "$1" >/dev/null || "${@:2}"; }

connect_clusters() {
  ip link add wan netns "$(keeper_of src)" type veth peer wan netns "$(keeper_of dst)"
}

# A second node has one link, to the first, which routes for it.
add_second_node() {
  local cluster=$1 member=$1-2
  mkdir "$LAB_STATE/$member"
  cp "$LAB_STATE/$cluster"/{kubeconfig,ca.crt,authorization.header} "$LAB_STATE/$member"
  launch_cluster "$member" nodes
  ip link add lan netns "$(keeper_of "$cluster")" type veth peer wan netns "$(keeper_of "$member")"
}

# Prints the end of the logs, which are about to be deleted, and leaves nothing behind.
abandon_start() {
  local status=$?
  trap '' INT TERM HUP
  if ((status < 128)); then tail --lines 5 "$LAB_STATE"/*/*.log >&2 2>/dev/null || true; fi
  remove_lab
}

# One `up` or `down` at a time, or each would take the other's half-made lab for a stale one.
take_lock() {
  exec {LOCK}>/run/drover-lab.lock
  flock "$LOCK"
}

start_lab() {
  local mode cluster
  case ${1:-} in
    '') mode=nodes ;;
    --no-nodes | --two-nodes) mode=${1#--} ;;
    *) die "up takes no argument but --no-nodes or --two-nodes" ;;
  esac
  require_programs
  require_control_plane_support
  take_lock
  ! lab_is_up || die "the lab is already up; '$LAB down' stops it"
  remove_lab

  trap abandon_start EXIT
  trap 'exit 130' INT TERM HUP
  install -d -m 700 "$LAB_STATE"
  touch "$STATE_MARKER"
  if [[ $mode != no-nodes ]]; then
    require_node_support
    pack_programs "$BUSYBOX_IMAGE" >"$LAB_STATE/busybox.tar"
  fi
  prepare_cgroup_root
  for cluster in "${CLUSTERS[@]}"; do
    mkdir "$LAB_STATE/$cluster"
    make_credentials "$cluster"
    launch_cluster "$cluster" "$mode"
    [[ $mode != two-nodes ]] || add_second_node "$cluster"
  done
  connect_clusters
  merge_kubeconfigs
  for cluster in $(members); do
    await_cluster "$cluster" "the end of the boot" test -e "$LAB_STATE/$cluster/booted"
  done
  echo "$mode" >"$LAB_STATE/ready"
  trap - EXIT INT TERM HUP
  say "src and dst are up"
}

no_loop_device_is_attached() {
  ! losetup --list --noheadings --output BACK-FILE | grep -F "$LAB_STATE/"
}

remove_lab() {
  local cluster keeper
  [[ -d $LAB_STATE ]] || return 0
  [[ -e $STATE_MARKER || -z $(ls -A "$LAB_STATE") ]] ||
    die "$LAB_STATE holds something other than a lab; remove it or set LAB_STATE"
  for cluster in "${MEMBERS[@]}"; do
    if keeper=$(keeper_of "$cluster"); then kill -KILL "$keeper"; fi
  done
  for cluster in "${MEMBERS[@]}"; do
    [[ ! -e $LAB_STATE/$cluster/cgroups ]] || remove_cgroups "$LAB_STATE/$cluster/cgroups"
  done
  await "loop devices to detach" no_loop_device_is_attached
  # The marker is hidden from the glob and goes last, so an interrupted removal can be repeated.
  rm -rf --one-file-system "${LAB_STATE:?}"/*
  rm -rf "$LAB_STATE"
}

stop_lab() {
  take_lock
  remove_lab
}
