import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * A planted bug. The method runs twice: as the bug, with {@code fixed} false, and as its corrected version, called
 * the twin, with {@code fixed} true.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@ParameterizedTest(name = "fixed={0}")
@ValueSource(booleans = {false, true})
@ExtendWith(BugCheck.class)
@interface Bug {
    /** Exactly the kinds of finding that the bug gets. The twin gets no finding. */
    String[] findings() default {};

    /** Kinds of hint that the bug gets and the twin does not. */
    String[] hints() default {};

    /** What the bug may throw at the application. The twin throws nothing. */
    Class<? extends Exception>[] mayThrow() default {};
}
