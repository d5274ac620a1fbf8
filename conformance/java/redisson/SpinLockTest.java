import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

class SpinLockTest extends ExclusiveLockContract {
    @Override
    RLock lock(RedissonClient client) {
        return client.getSpinLock(name);
    }
}
