# shellcheck shell=bash
# Gives each cluster a cgroup tree of its own, on cgroup v1, hybrid and v2 machines.

CGROUPS=/sys/fs/cgroup

has_cgroup_v2() { [[ $(stat -fc %T "$CGROUPS") == cgroup2fs ]]; }

# Prints the directories of a new cgroup called $1, one for each hierarchy.
cgroup_directories() {
  local name=$1 controllers path hierarchy
  # On v2 the caller's cgroup holds processes, so it cannot pass controllers on to a child.
  if has_cgroup_v2; then
    echo "$CGROUPS/$name"
    return
  fi
  # On v1 it can, which keeps the pods inside the caller's limits.
  while IFS=: read -r _ controllers path; do
    hierarchy=$CGROUPS/${controllers#name=}
    [[ -n $controllers ]] || hierarchy=$CGROUPS/unified
    if [[ -d $hierarchy ]]; then echo "$hierarchy${path%/}/$name"; fi
  done </proc/self/cgroup
}

# Creates the cgroups listed in the file $1 and moves this process into them.
join_cgroups() {
  local cgroup setting
  while read -r cgroup; do
    mkdir -p "$cgroup"
    # A v1 cpuset starts with no CPUs or memory, and takes no process until it has both.
    if ! has_cgroup_v2 && [[ -f $cgroup/cpuset.mems ]]; then
      for setting in cpuset.cpus cpuset.mems; do cat "$cgroup/../$setting" >"$cgroup/$setting"; done
    fi
    echo "$BASHPID" >"$cgroup/cgroup.procs"
  done <"$1"
}

# Removes the cgroups listed in the file $1. The kernel allows that once their last process is gone.
remove_cgroups() {
  local cgroup
  while read -r cgroup; do
    [[ ! -d $cgroup ]] || await "the processes in $cgroup to end" find "$cgroup" -depth -type d -delete
  done <"$1"
}

# On v2 a cgroup may hold processes or pass controllers to its children, but not both. Only the
# machine's true root, which has no cgroup.type, is exempt. So at the root of a container or of a
# node, the processes move to a leaf first, as they do in kind and k3s.
delegate_controllers() {
  local pid controller
  if [[ -f $CGROUPS/cgroup.type ]]; then
    mkdir -p "$CGROUPS/init"
    for pid in $(<"$CGROUPS/cgroup.procs"); do
      echo "$pid" 2>/dev/null >"$CGROUPS/init/cgroup.procs" || true # It may have just ended.
    done
  fi
  for controller in $(<"$CGROUPS/cgroup.controllers"); do
    echo "+$controller" >"$CGROUPS/cgroup.subtree_control" || return
  done
}

# move_to_leaf PID FILE: for a process that is in a node's cgroup but outside its PID namespace.
# The node cannot see it to move it, yet on v2 it would keep the controllers from being passed on.
move_to_leaf() {
  has_cgroup_v2 || return 0
  mkdir -p "$(<"$2")/init"
  echo "$1" >"$(<"$2")/init/cgroup.procs"
}

# Retries, because a process that forks during the move leaves its child behind.
prepare_cgroup_root() {
  if has_cgroup_v2; then await "cgroup controllers to be delegated" delegate_controllers; fi
}

# Inside a node's namespaces: replaces /sys with one whose cgroup root is the cluster's own cgroup.
mount_node_cgroups() {
  local controllers
  if has_cgroup_v2; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 "$CGROUPS"
    prepare_cgroup_root
    return
  fi
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs "$CGROUPS"
  while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    mkdir "$CGROUPS/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$CGROUPS/${controllers#name=}"
  done </proc/self/cgroup
}
