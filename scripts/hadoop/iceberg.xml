<!-- The jar of `scripts/cluster iceberg-jar`, which sets spark.release to pyspark's own, such as 3.5_2.12. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>fs-spark</groupId>
  <artifactId>iceberg</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.iceberg</groupId>
      <artifactId>iceberg-spark-runtime-${spark.release}</artifactId>
      <version>1.12.0</version>
    </dependency>
  </dependencies>
</project>
