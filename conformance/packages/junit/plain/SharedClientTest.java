package shop;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.leasehold.ExploreLocks;
import dev.leasehold.Fault;
import dev.leasehold.Leasehold;
import dev.leasehold.LeaseholdTest;
import dev.leasehold.LockEvent;
import java.time.Duration;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.config.Config;

/** Tests that share a client, and so a sandbox. */
@LeaseholdTest(ignore = "leader")
class SharedClientTest {
    static RedissonClient redisson;

    /** The name has characters that JSON must escape. */
    final RLock lock = redisson.getLock("invoice \"42\" \\ é");

    @BeforeAll
    static void connect(Leasehold server) {
        Config config = new Config();
        config.useSingleServer().setAddress(server.url());
        redisson = Redisson.create(config);
        redisson.getAtomicLong("stock").set(10);
    }

    @AfterAll
    static void disconnect() {
        redisson.shutdown();
    }

    @RepeatedTest(value = 4, name = "{displayName}[{currentRepetition}]")
    void startsFromTheSetUpAndSeesNoOtherTest() {
        for (int left = 9; left >= 0; left--) {
            assertEquals(left, redisson.getAtomicLong("stock").decrementAndGet());
        }
    }

    @Test
    void aFindingCanBeExpected(Leasehold server) {
        server.expect("expired-while-held");
        lock.lock(60, SECONDS);
        server.expire(lock.getName());
        assertThrows(IllegalMonitorStateException.class, lock::unlock);
        LockEvent acquired = server.findings().get(0).events().get(0);
        assertEquals(Thread.currentThread().getName(), acquired.thread());
        assertEquals(Duration.ofSeconds(60), acquired.lease());
        assertTrue(acquired.key().endsWith("é"), acquired.key());
    }

    @Test
    void aKeyCanBeIgnored() {
        redisson.getLock("leader").lock();
    }

    @Test
    void aReleaseWakesTheWaiter(Leasehold server) throws InterruptedException {
        lock.lock();
        Thread waiter = new Thread(() -> {
            lock.lock();
            lock.unlock();
        });
        waiter.start();
        server.awaitWaiters(lock.getName(), 1);
        lock.unlock();
        waiter.join();
        assertEquals(2, server.history(lock.getName()).stream().filter(it -> it.event().equals("released")).count());
    }

    @Test
    void aFaultFailsOneRequest(Leasehold server) {
        server.inject(Fault.error("ERR proxy timeout").key("stock").times(1));
        assertThrows(RedisException.class, redisson.getBucket("stock")::isExists);
        assertTrue(redisson.getBucket("stock").isExists());
    }

    /** The comment in this test marks the line that the finding must name. See projects.py. */
    @ExploreLocks
    void bugReleaseWithoutHold() {
        try {
            assertTrue(lock.tryLock());
        } finally {
            lock.unlock(); // takes the lock
        }
    }

    @ExploreLocks
    void unlocksOnlyWhatItGot() {
        assertTrue(lock.tryLock());
        lock.unlock();
    }

    @Nested
    class Inner {
        @Test
        void usesTheSandboxOfTheOuterClass(Leasehold server) {
            assertEquals(10, redisson.getAtomicLong("stock").get());
            lock.lock();
            lock.unlock();
            assertFalse(server.history().isEmpty());
        }
    }
}
