import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

class SpinLockTest extends ExclusiveLockContract {
    @Override
    RLock lock(RedissonClient client) {
        return client.getSpinLock(name);
    }

    /** A spinning waiter leaves no trace on the server, so it is given time for a few attempts. */
    @Override
    void awaitWaiter() throws Exception {
        Thread.sleep(SHORT_MS);
    }
}
