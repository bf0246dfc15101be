# The multi-host cluster, which scripts/cluster sources. A host is a set of network, mount, UTS and PID namespaces, which
# last as long as its init process. The machine's own namespaces do not change.
conf_directory=$root/scripts/multi-host/conf

create_host() { # HOST; sets init_pid, and enter_host to the command prefix that enters the host
  # The init process only reaps orphans. When it is killed, the kernel kills the host's other processes.
  : > "$hosts_directory/$1.log"
  setsid unshare --net --mount --uts --pid --fork --mount-proc \
    bash -c 'echo ready; sleep infinity & wait' fs-spark-host > "$hosts_directory/$1.log" 2>&1 < /dev/null &
  echo $! >> "$state_directory/pids"
  wait_for_log '^ready' "$hosts_directory/$1.log" > /dev/null
  init_pid=$(pgrep --parent $!)
  echo "$init_pid" >> "$hosts_directory/init-pids"
  enter_host=(nsenter --target "$init_pid" --net --mount --uts --pid)
  "${enter_host[@]}" hostname "$1"
}

write_launcher() { # HOST SHELL_WORDS; writes the script on-HOST, which runs its arguments on the last host created
  printf '#!/usr/bin/env bash\nexec %s %s "$@"\n' "${enter_host[*]}" "$2" > "$hosts_directory/on-$1"
  chmod +x "$hosts_directory/on-$1"
}

create_hosts() {
  create_host switch
  write_launcher switch ""
  switch_pid=$init_pid
  "${enter_host[@]}" ip link add name bridge0 up type bridge
  for host in master driver worker1 worker2; do
    create_host "$host"
    nsenter --target "$switch_pid" --net ip link add name "$host" up master bridge0 type veth peer name eth0 netns "$init_pid"
    "${enter_host[@]}" ip -batch - << END
address add $(grep -w "$host" "$conf_directory/hosts" | cut -d' ' -f1)/24 dev eth0
link set dev eth0 up
link set dev lo up
END
    if [ "$host" = driver ]; then
      "${enter_host[@]}" mount --bind "$conf_directory/hosts" /etc/hosts
      write_launcher driver "env --chdir \"\$PWD\" --unset SPARK_LOCAL_IP PYSPARK_PYTHON=/opt/fs-spark/bin/python $(
        printf '%q ' PYSPARK_DRIVER_PYTHON="$python" PYTHONPATH="$root" SPARK_HOME="$SPARK_HOME" \
          {SPARK,HADOOP}_CONF_DIR="$conf_directory" PATH="$(dirname "$python"):$PATH")"
    else
      "${enter_host[@]}" env SPARK_HOME="$SPARK_HOME" "$root/scripts/multi-host/isolate-node" \
        "$hosts_directory/$host" "$python" "$java_home" "$jar_directory"
      write_launcher "$host" "setpriv --reuid nobody --regid $(id -g nobody) --clear-groups env --ignore-environment $(
        printf '%q ' PATH="$java_home/bin:/usr/bin" LANG=C.UTF-8 SPARK_HOME=/opt/spark SPARK_CONF_DIR=/opt/conf)"
    fi
  done
}

launch_on_host() { # HOST LOG_NAME COMMAND...
  : > "$hosts_directory/$2.log"
  setsid "$hosts_directory/on-$1" "${@:3}" > "$hosts_directory/$2.log" 2>&1 < /dev/null &
  echo $! >> "$state_directory/pids"
}

start-hosts() {
  if [ "$(id -u)" -ne 0 ] || ! command -v ip > /dev/null; then
    echo "error: start-hosts needs root, and the ip command of iproute2." >&2
    exit 1
  fi
  prepare_state_directory
  fetch_jars hadoop pom.xml "hadoop.version=$(get_hadoop_version)"
  java_home=$(get_java_home)
  hosts_directory=$state_directory/hosts
  mkdir "$hosts_directory"
  trap stop EXIT
  create_hosts

  jvm_options=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true)
  spark=(env SPARK_DAEMON_JAVA_OPTS="${jvm_options[*]}" /opt/spark/bin/spark-class)
  hadoop=(java -Xmx1g "${jvm_options[@]}" -cp '/opt/conf:/opt/hadoop/conf:/opt/hadoop/jars/*')
  launch_on_host master spark-master "${spark[@]}" org.apache.spark.deploy.master.Master --host master
  launch_on_host master format "${hadoop[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode -format
  wait_for_log 'Shutting down NameNode' "$hosts_directory/format.log" > /dev/null
  wait $!
  launch_on_host master namenode "${hadoop[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode
  launch_on_host master datanode "${hadoop[@]}" org.apache.hadoop.hdfs.server.datanode.DataNode
  wait_for_log 'elected leader' "$hosts_directory/spark-master.log" > /dev/null
  for host in worker1 worker2; do
    launch_on_host "$host" "spark-$host" "${spark[@]}" org.apache.spark.deploy.worker.Worker --host "$host" \
      --cores 4 --memory 8g --work-dir /tmp/work spark://master:7077
  done
  for host in worker1 worker2; do
    wait_for_log 'Successfully registered' "$hosts_directory/spark-$host.log" > /dev/null
  done
  wait_for_log 'Successfully sent block report' "$hosts_directory/datanode.log" > /dev/null
  trap - EXIT
  echo "$hosts_directory/on-driver"
}

is_init_process() { # After a reboot, the PID may belong to another process.
  ps -ww -o args= -p "$1" | grep -q 'fs-spark-host$'
}

stop_hosts() {
  [ -e "$state_directory/hosts/init-pids" ] || return 0
  while read -r pid; do
    is_init_process "$pid" || continue
    kill -KILL "$pid"
    # An init process is reaped only after all other processes of its host.
    while [ -e "/proc/$pid" ]; do sleep 0.1; done
  done < "$state_directory/hosts/init-pids"
}
