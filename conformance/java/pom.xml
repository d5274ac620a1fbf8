<?xml version="1.0" encoding="UTF-8"?>
<!-- Pins the Java libraries. Maven only resolves each profile's class path: tools.sh compiles with javac and
     conformance/run starts JUnit's own launcher, so that a dozen suites need no Maven process each. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>leasehold</groupId>
  <artifactId>conformance</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-console-standalone</artifactId>
      <version>6.1.3</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.20</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-api</artifactId>
      <version>2.0.20</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>redisson</id>
      <dependencies>
        <dependency>
          <groupId>org.redisson</groupId>
          <artifactId>redisson</artifactId>
          <!-- Given on the command line, since several releases are tested. -->
          <version>${redisson.version}</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>spring</id>
      <dependencies>
        <dependency>
          <groupId>org.springframework.integration</groupId>
          <artifactId>spring-integration-redis</artifactId>
          <version>7.2.0</version>
        </dependency>
        <dependency>
          <groupId>net.javacrumbs.shedlock</groupId>
          <artifactId>shedlock-provider-redis-spring</artifactId>
          <version>7.10.1</version>
        </dependency>
        <dependency>
          <groupId>org.springframework.data</groupId>
          <artifactId>spring-data-redis</artifactId>
          <version>4.2.0</version>
        </dependency>
        <dependency>
          <groupId>io.lettuce</groupId>
          <artifactId>lettuce-core</artifactId>
          <version>7.9.0.RELEASE</version>
        </dependency>
        <dependency>
          <groupId>redis.clients</groupId>
          <artifactId>jedis</artifactId>
          <version>8.0.2</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>checkstyle</id>
      <dependencies>
        <dependency>
          <groupId>com.puppycrawl.tools</groupId>
          <artifactId>checkstyle</artifactId>
          <version>12.3.1</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
