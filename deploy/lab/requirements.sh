# shellcheck shell=bash
# Says plainly what a machine lacks, before a cluster fails obscurely for want of it.

# The defaults are in /var/tmp, where anybody could have put files for root to run or trust.
require_owned_by_root() {
  local directory
  for directory; do
    [[ ! -e $directory || -O $directory ]] || die "$directory must belong to root"
  done
}

require_programs() {
  local missing
  mapfile -t missing < <(missing_packages)
  have_kubernetes && [[ -z $(missing_versions) ]] || missing+=(Kubernetes)
  have coredns || missing+=(CoreDNS)
  ((${#missing[@]} == 0)) || die "this machine lacks ${missing[*]}; run '$LAB install'"
}

# require_feature WHAT CMD...: tries CMD in namespaces that vanish with it.
require_feature() {
  local what=$1 output
  output=$(unshare --mount --net "${@:2}" 2>&1) || die "this machine lacks $what: $output"
}

require_cgroup_controllers() {
  local controller
  [[ -w $CGROUPS/cgroup.procs || -w $CGROUPS/memory/cgroup.procs ]] ||
    die "this machine lacks writable cgroups in $CGROUPS"
  for controller in cpu cpuset memory pids; do
    [[ -d $CGROUPS/$controller ]] || grep -qsw "$controller" "$CGROUPS/cgroup.controllers" ||
      die "this machine lacks the $controller cgroup controller"
  done
}

require_control_plane_support() {
  require_feature "the right to make namespaces (a container must be privileged)" \
    unshare --uts --cgroup --pid --fork --mount-proc true
  require_feature "veth devices" ip link add type veth
  require_cgroup_controllers
}

require_node_support() {
  local probe=$LAB_STATE/overlay-probe
  require_feature "network bridges" ip link add type bridge
  require_feature "NAT in iptables" iptables -t nat -A POSTROUTING -j MASQUERADE
  mkdir -p "$probe"/{lower,upper,work}
  require_feature "overlayfs on $LAB_STATE (try a LAB_STATE on ext4 or XFS)" \
    mount -t overlay -o "lowerdir=$probe/lower,upperdir=$probe/upper,workdir=$probe/work" overlay "$probe"
  rm -r "$probe"
  [[ -e /dev/loop-control ]] || say "this machine lacks loop devices, so capped claims will stay Pending"
}
