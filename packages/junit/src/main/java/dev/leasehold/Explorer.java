package dev.leasehold;

import java.util.Collections;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.Extension;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ExtensionContext.Namespace;
import org.junit.jupiter.api.extension.LifecycleMethodExecutionExceptionHandler;
import org.junit.jupiter.api.extension.TestExecutionExceptionHandler;
import org.junit.jupiter.api.extension.TestTemplateInvocationContext;
import org.junit.jupiter.api.extension.TestTemplateInvocationContextProvider;
import org.junit.jupiter.api.extension.TestWatcher;

/** What {@link ExploreLocks} does: it gives JUnit one invocation of the test for each of the explorer's runs. */
final class Explorer implements TestTemplateInvocationContextProvider {
    private static final Namespace CURRENT_RUN = Namespace.create(Explorer.class);
    private static final String ID_KEY = "id";

    /** The id of the run that this invocation makes, or null if the test is not being explored. */
    static String currentRun(ExtensionContext context) {
        return context.getStore(CURRENT_RUN).get(ID_KEY, String.class);
    }

    @Override
    public boolean supportsTestTemplate(ExtensionContext context) {
        return true;
    }

    @Override
    public Stream<TestTemplateInvocationContext> provideTestTemplateInvocationContexts(ExtensionContext context) {
        Sandbox sandbox = Sandboxes.of(context);
        // The sandbox keeps the plan of the trials, so no other test may use the sandbox between the runs.
        sandbox.turn.lock();
        String test = context.getRequiredTestMethod().getName();
        FirstRun first = new FirstRun(test);
        // JUnit runs each invocation before it takes the next, so the trials are listed after the first run.
        Supplier<Stream<Run>> trials =
                () -> first.passed ? sandbox.trials().stream().map(id -> new Trial(test, id)) : Stream.empty();
        return Stream.<Supplier<Stream<Run>>>of(() -> Stream.of(first), trials)
                .flatMap(Supplier::get)
                .<TestTemplateInvocationContext>map(run -> {
                    context.getStore(CURRENT_RUN).put(ID_KEY, run.id);
                    return run;
                })
                .onClose(() -> {
                    sandbox.turn.unlock();
                    Sandboxes.giveBack(context);
                });
    }

    /** One invocation of the test, which is also an extension for that invocation alone. */
    private abstract static class Run implements TestTemplateInvocationContext, Extension {
        final String id;
        private final String test;

        Run(String test, String id) {
            this.test = test;
            this.id = id;
        }

        /** Gradle reports an invocation by this name alone, so it has the test's name too. */
        @Override
        public String getDisplayName(int index) {
            return test + "[" + id + "]";
        }

        @Override
        public List<Extension> getAdditionalExtensions() {
            return Collections.singletonList(this);
        }
    }

    private static final class FirstRun extends Run implements TestWatcher {
        boolean passed;

        FirstRun(String test) {
            super(test, "first-run");
        }

        @Override
        public void testSuccessful(ExtensionContext context) {
            passed = true;
        }
    }

    /** A test may rightly fail when its lock is busy, so a trial drops what the test throws. */
    private static final class Trial extends Run
            implements TestExecutionExceptionHandler, LifecycleMethodExecutionExceptionHandler {
        Trial(String test, Object id) {
            super(test, (String) id);
        }

        @Override
        public void handleTestExecutionException(ExtensionContext context, Throwable dropped) {}

        @Override
        public void handleBeforeEachMethodExecutionException(ExtensionContext context, Throwable dropped) {}

        @Override
        public void handleAfterEachMethodExecutionException(ExtensionContext context, Throwable dropped) {}
    }
}
