import org.redisson.api.RLock;

/** Bugs with Redisson's fenced lock, which versions before 3.19 do not have. */
class FencedLockTest extends ExclusiveLockBugs {
    @Override
    RLock lock(String name) {
        return redisson.getFencedLock(name);
    }
}
