import static org.junit.jupiter.api.Assertions.assertEquals;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Set;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.InvocationInterceptor;
import org.junit.jupiter.api.extension.ReflectiveInvocationContext;

/** Runs a {@link Bug} or its fixed version on a reset sandbox, and checks what the sandbox reports. */
final class BugCheck implements InvocationInterceptor {
    @Override
    public void interceptTestTemplateMethod(
            Invocation<Void> program, ReflectiveInvocationContext<Method> call, ExtensionContext context)
            throws Throwable {
        Bug bug = call.getExecutable().getAnnotation(Bug.class);
        boolean fixed = (Boolean) call.getArguments().get(0);

        Sandbox.reset();
        try {
            program.proceed();
        } catch (Exception thrown) {
            if (fixed || Arrays.stream(bug.mayThrow()).noneMatch(type -> type.isInstance(thrown))) {
                throw thrown;
            }
        }

        var report = Sandbox.report();
        assertEquals(fixed ? Set.of() : Set.of(bug.findings()), report.kinds("finding"), report::toString);
        for (String hint : bug.hints()) {
            assertEquals(!fixed, report.kinds("hint").contains(hint), () -> "the hint " + hint + " in " + report);
        }
    }
}
