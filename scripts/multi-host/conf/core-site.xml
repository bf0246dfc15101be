<configuration>
  <property><name>fs.defaultFS</name><value>hdfs://master:8020</value></property>
</configuration>
