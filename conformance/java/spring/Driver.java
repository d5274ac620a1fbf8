import java.net.URI;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Spring's connections to the server, over the driver that the system property {@code driver} names. */
final class Driver {
    static final RedisConnectionFactory CONNECTIONS = connect();
    static final StringRedisTemplate REDIS = new StringRedisTemplate(CONNECTIONS);

    private Driver() {}

    static RedisConnectionFactory connect() {
        String driver = System.getProperty("driver");
        var url = URI.create(Support.URLS.get(0));
        var server = new RedisStandaloneConfiguration(url.getHost(), url.getPort());
        var connections = switch (driver) {
            case "lettuce" -> new LettuceConnectionFactory(server);
            case "jedis" -> new JedisConnectionFactory(server);
            default -> throw new IllegalArgumentException("no driver named " + driver);
        };
        connections.start();
        return connections;
    }
}
