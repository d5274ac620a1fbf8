package shop;

import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.leasehold.ExploreLocks;
import dev.leasehold.LeaseholdTest;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.context.ApplicationContext;
import org.springframework.test.context.TestContext;
import org.springframework.test.context.TestExecutionListener;
import org.springframework.test.context.TestExecutionListeners;
import org.springframework.test.context.TestExecutionListeners.MergeMode;

/** Must share the cached context of {@link StockTest}, which has the first two annotations in the opposite order. */
@SpringBootTest
@LeaseholdTest
@TestExecutionListeners(listeners = OrderTest.EndOfTransaction.class, mergeMode = MergeMode.MERGE_WITH_DEFAULTS)
class OrderTest extends StockContract {
    @Autowired
    RedissonClient redisson;

    Runnable atTheEndOfTheTransaction = () -> {};

    @BeforeEach
    void usesTheCachedContext(ApplicationContext context) {
        StockTest.assertIsCached(context);
    }

    @Test
    void bugStillHeld() {
        redisson.getLock("order:7").lock(); // takes the lock
    }

    @Test
    void aLockMayLastAsLongAsTheTransaction() {
        RLock lock = redisson.getLock("order:7");
        lock.lock();
        atTheEndOfTheTransaction = lock::unlock;
    }

    @ExploreLocks
    void isExploredInTheCachedContext() {
        RLock lock = redisson.getLock("order:7");
        assertTrue(lock.tryLock());
        lock.unlock();
    }

    /** Stands in for the listener that ends the transaction of a {@code @Transactional} test. */
    static class EndOfTransaction implements TestExecutionListener {
        @Override
        public void afterTestMethod(TestContext test) {
            ((OrderTest) test.getTestInstance()).atTheEndOfTheTransaction.run();
        }
    }
}
