<configuration>
  <property><name>dfs.replication</name><value>1</value></property>
  <property><name>dfs.permissions.superusergroup</name><value>root</value></property>
</configuration>
