package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;

import dev.leasehold.Leasehold;
import dev.leasehold.LeaseholdTest;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.ApplicationContext;

@LeaseholdTest
@SpringBootTest
class StockTest extends StockContract {
    private static final AtomicReference<ApplicationContext> FIRST_CONTEXT = new AtomicReference<>();

    @Autowired
    Leasehold bean;

    /** Checks that every test gets the same context, which Spring caches. */
    static void assertIsCached(ApplicationContext context) {
        FIRST_CONTEXT.compareAndSet(null, context);
        assertSame(FIRST_CONTEXT.get(), context);
    }

    @BeforeEach
    void usesTheCachedContext(ApplicationContext context, Leasehold server) {
        assertIsCached(context);
        assertEquals(bean.url(), server.url());
    }

    @Test
    void bugNoTtl() {
        redis.opsForValue().setIfAbsent("lock:stock", UUID.randomUUID().toString()); // takes the lock
        redis.expire("lock:stock", Duration.ofSeconds(60));
        redis.delete("lock:stock");
    }
}
