package dev.leasehold;

import java.lang.reflect.Method;
import java.util.Arrays;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ExtensionContext.Namespace;
import org.junit.jupiter.api.extension.InvocationInterceptor;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.jupiter.api.extension.ReflectiveInvocationContext;

/** What {@link LeaseholdTest} does around each test and class. */
final class LeaseholdExtension
        implements BeforeEachCallback, AfterEachCallback, AfterAllCallback, InvocationInterceptor, ParameterResolver {
    /** Holds the sandbox that a test has entered, which means that no other test can use it until this one leaves. */
    private static final Namespace ENTERED = Namespace.create(LeaseholdExtension.class, "entered");

    /** Holds, for each sandbox, the id of a saved copy of the data that a class's {@code @BeforeAll} methods wrote. */
    private static final Namespace SET_UP = Namespace.create(LeaseholdExtension.class, "set-up");

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
        return parameter.getParameter().getType() == Leasehold.class
                && !(Sandboxes.usesSpring(context) && SpringListener.autowires(parameter, context));
    }

    @Override
    public Leasehold resolveParameter(ParameterContext parameter, ExtensionContext context) {
        return Sandboxes.of(context).server;
    }

    @Override
    public void beforeEach(ExtensionContext context) {
        Sandbox sandbox = Sandboxes.of(context);
        sandbox.enter();
        context.getStore(ENTERED).put(Sandbox.class, sandbox);
        sandbox.begin(nameOf(context), classSetUp(context, sandbox), Explorer.currentRun(context));
        for (ExtensionContext scope = context; scope != null; scope = scope.getParent().orElse(null)) {
            Sandboxes.annotation(scope).ifPresent(it -> Arrays.stream(it.ignore()).forEach(sandbox.server::ignore));
        }
    }

    @Override
    public void afterEach(ExtensionContext context) {
        Sandbox sandbox = context.getStore(ENTERED).remove(Sandbox.class, Sandbox.class);
        try {
            if (sandbox != null) {
                sandbox.leave();
            }
        } finally {
            Sandboxes.giveBack(context);
        }
    }

    @Override
    public void interceptBeforeAllMethod(
            Invocation<Void> method, ReflectiveInvocationContext<Method> call, ExtensionContext context)
            throws Throwable {
        runClassMethod(method, call, context);
    }

    @Override
    public void interceptAfterAllMethod(
            Invocation<Void> method, ReflectiveInvocationContext<Method> call, ExtensionContext context)
            throws Throwable {
        runClassMethod(method, call, context);
    }

    @Override
    public void afterAll(ExtensionContext context) {
        Sandboxes.giveBack(context);
    }

    /**
     * Runs a {@code @BeforeAll} or {@code @AfterAll} method. If the method can reach the sandbox, it runs while no
     * test uses the sandbox, and the data that it writes is saved for the class's tests.
     */
    private static void runClassMethod(
            Invocation<Void> method, ReflectiveInvocationContext<Method> call, ExtensionContext context)
            throws Throwable {
        // A static method with no parameters sees no bean, and may have to run before Spring starts the application.
        boolean seesBeans = call.getTarget().isPresent() || !call.getArguments().isEmpty();
        boolean canReachSandbox = Sandboxes.usesSpring(context) ? seesBeans : Sandboxes.hasBorrowed(context);
        if (!canReachSandbox) {
            method.proceed();
            return;
        }
        Sandbox sandbox = Sandboxes.of(context);
        sandbox.enter();
        try {
            // With no test name and no explorer run, the sandbox is reset but the method is not checked.
            sandbox.begin(null, classSetUp(context, sandbox), null);
            method.proceed();
            context.getStore(SET_UP).put(sandbox, sandbox.saveSetUp());
        } finally {
            sandbox.leave();
        }
    }

    private static Long classSetUp(ExtensionContext context, Sandbox sandbox) {
        return context.getStore(SET_UP).get(sandbox, Long.class);
    }

    /** A name for the test's timeline. The invocations of a parameterized test differ in their display names. */
    private static String nameOf(ExtensionContext context) {
        String method = context.getRequiredTestMethod().getName();
        boolean isInvocation = context.getParent().flatMap(ExtensionContext::getTestMethod).isPresent();
        // The sandbox adds the id of a trial by itself.
        String suffix = isInvocation && Explorer.currentRun(context) == null ? " " + context.getDisplayName() : "";
        return context.getRequiredTestClass().getName() + "." + method + suffix;
    }
}
