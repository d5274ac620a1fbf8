import pytest

RUNNERS = {
    "node:test": "node --test --test-reporter=junit --test-reporter-destination=junit.xml node.test.mjs",
    "vitest": "node_modules/.bin/vitest --reporter=junit --outputFile=junit.xml --testTimeout=60000"
    " --run vitest",
    "jest": "node_modules/.bin/jest --reporters=jest-junit --testTimeout=60000 --transform={} jest.test",
}


@pytest.fixture(scope="module")
def project(build, new_project):
    project = new_project("node")
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    project.run("npm", "install", "--save-dev", *options, *build("node").glob("*.tgz"))
    return project


@pytest.mark.parametrize("parallel", ["", "1"], ids=["serial", "parallel"])
@pytest.mark.parametrize("runner", RUNNERS)
def test_each_bug_fails_its_own_test(project, runner, parallel):
    project.run(*RUNNERS[runner].split(), status=1, PARALLEL=parallel)
    project.check_report("junit.xml", bugs=3, correct=7)


def test_the_sandbox_ends_with_a_killed_runner(project):
    script = (
        "require('leasehold').sandbox().then(() => { console.log('running'); setTimeout(() => {}, 6e4) })"
    )
    project.check_killed_runner("node", "-e", script)


def test_a_sandbox_that_dies_during_a_reply_fails_the_call(project):
    script = (
        "require('leasehold').sandbox().then((it) => it.findings()).catch((it) => console.log(it.message))"
    )
    project.run("node", "-e", script, LEASEHOLD_BINARY=project.dying_binary("node_modules/.bin/leasehold"))
    assert project.output.startswith("the sandbox has ended")


def test_a_sandbox_that_is_not_stopped_lets_node_end(project):
    project.run("node", "-e", "require('leasehold').sandbox().then((it) => it.findings()).then(console.log)")
    assert project.output == "[]\n"


def test_options_that_conflict_are_explained(project):
    project.run("node", "-e", "require('leasehold').sandbox({ cluster: true, sentinel: true })", status=1)
    assert "cannot be used with" in project.output


def test_the_package_has_the_command(project):
    project.run("node_modules/.bin/leasehold", "sandbox", "--", "sh", "-c", "exit 7", status=7)
