import jakarta.servlet.http.HttpSession;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import net.javacrumbs.shedlock.core.LockProvider;
import net.javacrumbs.shedlock.provider.redis.spring.RedisLockProvider;
import net.javacrumbs.shedlock.spring.annotation.EnableSchedulerLock;
import net.javacrumbs.shedlock.spring.annotation.SchedulerLock;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.http.HttpStatus;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

/** A correct Spring Boot application, much of whose traffic looks like locking and is not. */
@SpringBootConfiguration
@EnableAutoConfiguration
@EnableCaching
@EnableSchedulerLock(defaultLockAtMostFor = "10m")
@Import({Shop.Catalogue.class, Shop.Accounts.class, Shop.Payments.class, Shop.Jobs.class})
class Shop {
    /** The locking writer guards a cache with a key that has an empty value and, by default, no TTL. */
    @Bean
    RedisCacheManager cacheManager(RedisConnectionFactory connections) {
        var writer = RedisCacheWriter.create(connections, options -> options.enableLocking().immediateWrites());
        return RedisCacheManager.builder(writer)
                .cacheDefaults(RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofMinutes(5)))
                .build();
    }

    @Bean
    LockProvider lockProvider(RedisConnectionFactory connections) {
        return new RedisLockProvider(connections);
    }

    @RestController
    static class Catalogue {
        private final AtomicInteger lookUps = new AtomicInteger();

        @PostMapping("/prices/{item}")
        @Cacheable(cacheNames = "prices", sync = true)
        public String price(@PathVariable("item") String item) {
            return "look-up " + lookUps.incrementAndGet();
        }

        @PostMapping("/sale")
        @CacheEvict(cacheNames = "prices", allEntries = true)
        public String startSale() {
            return "started";
        }
    }

    @RestController
    static class Accounts {
        private static final RedisScript<Long> COUNT_ATTEMPT = RedisScript.of("""
                local attempts = redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
                if attempts == 1 then redis.call('EXPIRE', KEYS[1], 60) end
                return attempts
                """, Long.class);

        private final StringRedisTemplate redis;

        Accounts(StringRedisTemplate redis) {
            this.redis = redis;
        }

        @PostMapping("/login/{user}")
        public String logIn(@PathVariable("user") String user, HttpSession session) {
            if (redis.execute(COUNT_ATTEMPT, List.of("rate:" + user), "/login") > 2) {
                throw new ResponseStatusException(HttpStatus.TOO_MANY_REQUESTS);
            }
            session.setAttribute("user", user);
            return "welcome";
        }

        @PostMapping("/logout")
        public String logOut(HttpSession session) {
            String farewell = "goodbye " + session.getAttribute("user");
            session.invalidate();
            return farewell;
        }

        /** A rate limiter with a fixed window, whose counter is created only if it is absent. */
        @PostMapping("/codes/{user}")
        public String sendCode(@PathVariable("user") String user) {
            redis.opsForValue().setIfAbsent("codes:" + user, "0", Duration.ofMinutes(1));
            return redis.opsForValue().increment("codes:" + user) > 1 ? "wait" : "sent";
        }
    }

    @RestController
    static class Payments {
        private static final Duration DAY = Duration.ofDays(1);

        private final StringRedisTemplate redis;

        Payments(StringRedisTemplate redis) {
            this.redis = redis;
        }

        /** The idempotency key is claimed, and then holds the receipt. A declined payment deletes the key. */
        @PostMapping("/payments/{id}/{card}")
        public String pay(@PathVariable("id") String id, @PathVariable("card") String card) {
            String key = "payment:" + id;
            if (!redis.opsForValue().setIfAbsent(key, "pending", DAY)) {
                return redis.opsForValue().get(key);
            }
            if (card.equals("expired")) {
                redis.delete(key);
                return "declined";
            }
            String receipt = UUID.randomUUID().toString();
            redis.opsForValue().set(key, receipt, DAY);
            return receipt;
        }

        /** This idempotency key holds a random request id, as a lock holds its owner, and is left to expire. */
        @PostMapping("/webhooks/{id}")
        public String receive(@PathVariable("id") String id) {
            return redis.opsForValue().setIfAbsent("seen:" + id, UUID.randomUUID().toString(), DAY) ? "new" : "repeat";
        }
    }

    /** The test calls the jobs, in place of a scheduler that would go by real time. */
    static class Jobs {
        @SchedulerLock(name = "reminders", lockAtLeastFor = "5m")
        public void sendReminders(Runnable work) {
            work.run();
        }

        @SchedulerLock(name = "clean-up")
        public void cleanUp(Runnable work) {
            work.run();
        }
    }
}
