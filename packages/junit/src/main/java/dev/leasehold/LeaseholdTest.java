package dev.leasehold;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Inherited;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Gives each test a clean sandbox, and fails a test that misuses a lock there.
 *
 * <p>Tests, their constructors and their lifecycle methods can take a {@link Leasehold} parameter. On a Spring test
 * class, this annotation also points Spring Data Redis and Redisson's starter at the sandbox.
 */
@Documented
@Inherited
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.TYPE, ElementType.METHOD})
@ExtendWith(LeaseholdExtension.class)
public @interface LeaseholdTest {
    /** How many independent servers to start, as for Redlock. */
    int nodes() default 1;

    /** Whether the server poses as a Redis Cluster. */
    boolean cluster() default false;

    /** Whether to also start a Sentinel, through which clients can find the server. */
    boolean sentinel() default false;

    /** The password that clients must give. If it is empty, they need none. */
    String password() default "";

    /** Globs of the keys about which nothing is reported. */
    String[] ignore() default {};
}
