import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.crypto.key.KeyProviderFactory;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** HDFS and YARN of one node each, on 127.0.0.1. The argument is the directory for their data and client configuration. */
public class MiniHadoop {
  public static void main(String[] arguments) {
    // Hadoop looks for LocalFiles with this loader, and a class run from source is not on the class path.
    Thread.currentThread().setContextClassLoader(MiniHadoop.class.getClassLoader());
    Configuration.addDefaultResource("local-files.xml");
    try {
      startClusters(new File(arguments[0]));
      System.out.println("Hadoop is ready");
      Thread.currentThread().join();
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1); // The servers that did start would keep the JVM alive.
    }
  }

  static void startClusters(File stateDirectory) throws Exception {
    Configuration hdfs = new HdfsConfiguration();
    hdfs.set("dfs.replication", "1");
    // A key named "test" for encryption zones. Clients get the key store's URI from the NameNode.
    hdfs.set("hadoop.security.key.provider.path", "jceks://file" + new File(stateDirectory, "hadoop/keys.jceks"));
    KeyProvider keyProvider = KeyProviderFactory.getProviders(hdfs).get(0);
    keyProvider.createKey("test", KeyProvider.options(hdfs));
    keyProvider.flush();
    MiniDFSCluster hdfsCluster = new MiniDFSCluster.Builder(hdfs, new File(stateDirectory, "hadoop/hdfs")).build();
    hdfsCluster.waitActive();

    Configuration yarn = new YarnConfiguration();
    yarn.set("fs.defaultFS", "hdfs://127.0.0.1:" + hdfsCluster.getNameNodePort());
    yarn.set("yarn.resourcemanager.bind-host", "127.0.0.1");
    yarn.set("yarn.nodemanager.bind-host", "127.0.0.1");
    // Containers inherit only these. SPARK_LOCAL_IP keeps Spark's own servers on loopback too.
    yarn.set("yarn.nodemanager.env-whitelist", "JAVA_HOME,PATH,LANG,TZ,SPARK_LOCAL_IP");
    // Enough memory for a driver and two executors of the documented size.
    yarn.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "16384");
    // A developer's disk may be over 90% full, which would take the only node out of service.
    yarn.set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100");
    // The jars lack capacity-scheduler.xml, which defines the default queue.
    yarn.set("yarn.scheduler.capacity.root.queues", "default");
    yarn.set("yarn.scheduler.capacity.root.default.capacity", "100");
    yarn.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
    MiniYARNCluster yarnCluster = new MiniYARNCluster("yarn", 1, 1, 1);
    yarnCluster.init(yarn);
    yarnCluster.start();
    if (!yarnCluster.waitForNodeManagersToConnect(30_000)) {
      throw new IllegalStateException("The NodeManager did not connect.");
    }

    writeSiteFile(new File(stateDirectory, "conf/core-site.xml"), yarn, "fs.defaultFS");
    writeSiteFile(new File(stateDirectory, "conf/hdfs-site.xml"), hdfs, "dfs.replication");
    writeSiteFile(
        new File(stateDirectory, "conf/yarn-site.xml"),
        yarnCluster.getConfig(),
        "yarn.resourcemanager.address",
        "yarn.resourcemanager.scheduler.address",
        "yarn.resourcemanager.webapp.address");
  }

  /** Clients get only these settings, so that they otherwise behave as on any cluster. */
  static void writeSiteFile(File file, Configuration source, String... keys) throws Exception {
    Configuration site = new Configuration(false);
    for (String key : keys) {
      site.set(key, source.get(key));
    }
    try (OutputStream out = new FileOutputStream(file)) {
      site.writeXml(out);
    }
  }

  /** Without its native library, Hadoop starts a chmod for each file that it unpacks, which takes a minute a job. */
  public static class LocalFiles extends DelegateToFileSystem {
    public LocalFiles(URI uri, Configuration conf) throws Exception {
      super(URI.create("file:///"), new RawLocalFileSystem(), conf, "file", false);
    }

    @Override
    public void setPermission(Path path, FsPermission mode) throws IOException {
      String permissions = mode.getUserAction().SYMBOL + mode.getGroupAction().SYMBOL + mode.getOtherAction().SYMBOL;
      File file = ((RawLocalFileSystem) fsImpl).pathToFile(path);
      Files.setPosixFilePermissions(file.toPath(), PosixFilePermissions.fromString(permissions));
    }

    @Override
    public int getUriDefaultPort() {
      return -1;
    }

    @Override
    public boolean isValidName(String name) {
      return true;
    }
  }
}
