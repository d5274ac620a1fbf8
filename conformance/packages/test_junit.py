import os
import shutil
from pathlib import Path

import pytest

from projects import ROOT, VERSION

JAVA_FLAGS = os.environ["JAVA_FLAGS"]
PARALLEL = {
    "junit.jupiter.execution.parallel.enabled": "true",
    "junit.jupiter.execution.parallel.mode.default": "concurrent",
    "junit.jupiter.execution.parallel.config.strategy": "fixed",
    "junit.jupiter.execution.parallel.config.fixed.parallelism": "4",
}
#: How many tests in each folder of sources have a bug, and how many are correct.
PLAIN, SPRING, STARTER = (3, 11), (1, 1), (1, 4)
#: The same for OtherShapesTest.java, which the counts above leave out.
OTHER_SHAPES = (0, 3)

release = pytest.mark.release


@pytest.fixture(scope="module")
def repository(build):
    return build("junit") / "maven"


def lay_out(project, folders, parallel):
    """Puts the sources of those folders where Maven and Gradle expect them."""
    for folder in folders:
        shutil.copytree(project.folder / folder, project.folder / "src/test/java/shop", dirs_exist_ok=True)
    resources = shutil.copytree(project.folder / "resources", project.folder / "src/test/resources")
    settings = PARALLEL if parallel else {}
    (resources / "junit-platform.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))


def check(project, reports, *counts, timelines="build"):
    bugs, correct = map(sum, zip(*counts, strict=True))
    project.check_report(reports, bugs=bugs, correct=correct, timelines=timelines)


@pytest.mark.parametrize(
    ("boot", "redisson", "parallel"),
    [
        ("4.2.0", "4.8.0", True),
        pytest.param("4.2.0", None, False, marks=release),
        pytest.param("3.5.16", "3.52.0", False, marks=release),
        pytest.param("3.5.16", None, True, marks=release),
        pytest.param("2.7.18", "3.17.7", True, marks=release),
        pytest.param("2.7.18", None, False, marks=release),
    ],
)
def test_maven_with_spring_boot(repository, new_project, boot, redisson, parallel):
    project = new_project("junit")
    lay_out(project, ["spring", "starter", "plain"] if redisson else ["spring"], parallel)
    counts = [SPRING, STARTER, PLAIN] if redisson else [SPRING]
    # OtherShapesTest dirties its Spring context, which Spring cannot replace while other tests run.
    if parallel:
        (project.folder / "src/test/java/shop/OtherShapesTest.java").unlink()
    else:
        counts.append(OTHER_SHAPES)
    # Maven never fetches a release twice, so the last build's jar must be removed from its cache.
    downloads = Path(os.environ["MAVEN_DOWNLOADS"])
    shutil.rmtree(downloads / "dev/leasehold", ignore_errors=True)
    properties = {
        "maven.repo.local": downloads,
        "leasehold.repository": repository.as_uri(),
        "leasehold.version": VERSION,
        "boot.version": boot,
        "redisson.version": redisson,
        "argLine": JAVA_FLAGS,
        "jvm": os.environ["JAVA_8"] if boot.startswith("2.") else None,
    }
    options = [f"-D{name}={value}" for name, value in properties.items() if value]
    project.run("mvn", "--quiet", "--batch-mode", *options, "test", status=1, MAVEN_OPTS=JAVA_FLAGS)
    check(project, "target/surefire-reports/TEST-*.xml", *counts, timelines="target")


def test_the_bare_launcher_with_no_spring(repository, new_project):
    project = new_project("junit")
    (project.folder / "pom.xml").unlink()
    hangs = 'void hangs() throws Exception { System.out.println("running"); Thread.sleep(60_000); }'
    annotations = "@dev.leasehold.LeaseholdTest @org.junit.jupiter.api.Test"
    (project.folder / "plain/Hangs.java").write_text(f"class Hangs {{ {annotations} {hangs} }}")
    jar = repository / f"dev/leasehold/leasehold-junit/{VERSION}/leasehold-junit-{VERSION}.jar"
    class_path = os.pathsep.join(["classes", str(jar), os.environ["REDISSON_JARS"]])
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-encoding", "UTF-8", "-d", "classes"]
    project.run("javac", *options, "-cp", class_path, *project.folder.glob("plain/*.java"))
    launcher = ["java", *JAVA_FLAGS.split(), "-cp", class_path, "org.junit.platform.console.ConsoleLauncher"]
    project.run(*launcher, "execute", "--select-package=shop", "--reports-dir=reports", status=1)
    check(project, "reports/TEST-junit-jupiter.xml", PLAIN)
    project.check_killed_runner(*launcher, "execute", "--select-class=Hangs")


def test_the_readme_shows_a_test_that_is_run():
    def statements(java):
        return " ".join(line.split("//")[0].strip() for line in java.splitlines())

    shown = (ROOT / "README.md").read_text().split("```java")[1].split("```")[0]
    test = shown[shown.index("@Test") : shown.rindex("}")]
    source = (ROOT / "conformance/packages/junit/plain/InvoiceTest.java").read_text()
    assert statements(test) in statements(source)


def test_the_guide_names_this_version():
    guide = (ROOT / "docs/junit.md").read_text()
    assert f"<version>{VERSION}</version>" in guide
    assert f"leasehold-junit:{VERSION}'" in guide


@release
def test_gradle(repository, new_project):
    project = new_project("junit")
    (project.folder / "pom.xml").unlink()
    lay_out(project, ["plain"], parallel=True)
    properties = {"leaseholdRepository": repository.as_uri(), "leaseholdVersion": VERSION}
    options = [f"-P{name}={value}" for name, value in properties.items()]
    project.run(os.environ["GRADLE"], "--no-daemon", *options, "-PredissonVersion=3.52.0", "test", status=1)
    check(project, "build/test-results/test/TEST-*.xml", PLAIN)
