# shellcheck shell=sh
# Runs in an application's container, as: sh -c SCRIPT drover VERB TASK [ARGUMENT].
# A task's command is detached, so that a hold outlives the connection and ends by itself.
# Its directory holds these files: wait, started, holding, release, released, expired, exit.

verb=$1 task=drover-$2 argument=$3

directory=
for base in /tmp /dev/shm; do
  [ -d "$base/$task" ] && directory=$base/$task
done

nap() { sleep 0.05 2>/dev/null || sleep 1; }
clock() { read -r now _ </proc/uptime && now=${now%.*}; }
has() { [ -e "$directory/$1" ]; }

# await SECONDS FILE
await() {
  clock
  deadline=$((now + $1))
  until has "$2"; do
    clock
    [ "$now" -le "$deadline" ] || return 1
    nap
  done
}

# Prints what stands for ${WAIT_CMD}, or nothing if there is nowhere to write.
prepare() {
  for base in /tmp /dev/shm; do
    # The command may change its user before it waits.
    [ -z "$directory" ] && mkdir -m 777 "$base/$task" 2>/dev/null && directory=$base/$task
  done
  [ -n "$directory" ] || return 0
  cat >"$directory/wait" <<SCRIPT
#!/bin/sh
[ "\$1" = check ] && exit
read -r now _ </proc/uptime
deadline=\$((\${now%.*} + $argument))
: >$directory/holding
while [ ! -e $directory/release ]; do
  read -r now _ </proc/uptime
  [ "\${now%.*}" -le "\$deadline" ] || { : >$directory/expired; exit 0; }
  sleep 0.05 2>/dev/null || sleep 1
done
: >$directory/released
SCRIPT
  chmod 755 "$directory/wait"
  if "$directory/wait" check 2>/dev/null; then echo "$directory/wait"; else echo "sh $directory/wait"; fi
}

# Prints "holding", or the command's exit status. Asked again, it does not run the command again.
start() {
  [ -n "$directory" ] && ! has release || exit 1
  if ! has started; then
    : >"$directory/started"
    (
      trap '' HUP
      sh -c "$argument"
      echo $? >"$directory/status"
      mv "$directory/status" "$directory/exit"
    ) </dev/null >/dev/null 2>&1 &
  fi
  until has holding || has exit; do nap; done
  if has holding; then
    echo holding
  else
    cat "$directory/exit"
    rm -rf "$directory"
  fi
}

# Prints how the hold had fared. Returns once the command has ended, so that a post rule follows it.
release() {
  [ -n "$directory" ] || { echo lost; return; }
  : >"$directory/release"
  has started || { echo lost; return; }
  if has expired; then
    fate=expired
  elif has holding && ! await 5 released; then
    echo lost
    return
  else
    fate=held
  fi
  if await "$argument" exit; then
    [ "$fate $(cat "$directory/exit")" = "held 0" ] || [ $fate = expired ] || fate=failed
    rm -rf "$directory"
  fi
  echo $fate
}

case $verb in
  prepare) prepare ;;
  start) start ;;
  release) release ;;
esac
