package dev.leasehold;

import java.util.HashMap;
import java.util.Map;
import org.springframework.core.env.Environment;

/**
 * Spring Boot's Redis properties. A property can be overridden but not removed, so the sandbox takes the shape that
 * the application's own properties describe: a cluster, a Sentinel or a password.
 */
final class SpringProperties {
    /** The prefix from Spring Boot 3 on, and the one before it. */
    private static final String[] PREFIXES = {"spring.data.redis.", "spring.redis."};

    /** Stands in for the application's password, which may be a real one. */
    private static final String PASSWORD = "leasehold";

    private final Environment application;

    SpringProperties(Environment application) {
        this.application = application;
    }

    /** Adds to the options what the application expects of its server. */
    Options complete(Options options) {
        options.cluster |= has("cluster.nodes") || has("cluster.nodes[0]");
        options.sentinel |= has("sentinel.master");
        if (options.password.isEmpty() && (has("password") || has("username"))) {
            options.password = PASSWORD;
        }
        return options;
    }

    /** The properties that override the application's. */
    Map<String, Object> pointingAt(Sandbox sandbox) {
        Leasehold server = sandbox.server;
        Map<String, Object> properties = new HashMap<>();
        properties.put("leasehold.url", server.url());
        properties.put("leasehold.urls", String.join(",", server.urls()));
        properties.put("leasehold.host", server.host());
        properties.put("leasehold.port", server.port());
        for (String prefix : PREFIXES) {
            redisProperties(sandbox).forEach((name, value) -> properties.put(prefix + name, value));
        }
        properties.put("spring.redis.ssl", false);
        properties.put("spring.data.redis.ssl.enabled", false);
        return properties;
    }

    private Map<String, Object> redisProperties(Sandbox sandbox) {
        Leasehold server = sandbox.server;
        Map<String, Object> properties = new HashMap<>();
        properties.put("host", server.host());
        properties.put("port", server.port());
        // A URL takes precedence over other properties, such as the database. So it is set only if the application
        // has a URL that must be overridden.
        if (has("url")) {
            properties.put("url", server.url());
        }
        if (has("username")) {
            properties.put("username", "default");
        }
        if (server.password() != null) {
            properties.put("password", server.password());
        }
        if (sandbox.options.contains("--cluster")) {
            properties.put("cluster.nodes", server.host() + ":" + server.port());
        }
        if (server.masterName() != null) {
            properties.put("sentinel.master", server.masterName());
            properties.put("sentinel.nodes", server.sentinelAddress());
        }
        return properties;
    }

    private boolean has(String name) {
        for (String prefix : PREFIXES) {
            // Unlike getProperty, resolvePlaceholders does not throw on a placeholder that only production defines.
            if (application.containsProperty(prefix + name)
                    && !application.resolvePlaceholders("${" + prefix + name + "}").isEmpty()) {
                return true;
            }
        }
        return false;
    }
}
