<!-- The NodeManager opens local files with the default settings, so MiniHadoop.java cannot set this itself. -->
<configuration>
  <property>
    <name>fs.AbstractFileSystem.file.impl</name>
    <value>MiniHadoop$LocalFiles</value>
  </property>
</configuration>
