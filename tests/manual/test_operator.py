"""The operator author's start page and guides. tests/examples/test_snippets.py runs their other Python."""

import pytest

import shoal
from tests.manual.reader import Reader, blocks, shows
from tests.waiting import eventually


@pytest.fixture
def greetings(tmp_path):
    """A folder with the files of the start page."""
    for name in ("greetings.py", "ada.yaml"):
        [body] = [each.body for each in blocks("start/operator.md") if each.body.startswith(f"# {name}\n")]
        (tmp_path / name).write_text(body)
    return tmp_path


def shared(world):
    """What a reader needs to work in one test's corner of the session's control plane."""
    return {"env": {"KUBECONFIG": world.kubeconfig("reader")}, "replace": {"example.com": world.group}}


@pytest.mark.timeout(480)
def test_the_first_operator_is_sharded_and_then_deployed_and_removed(tmp_path):
    with Reader("start/operator.md", tmp_path) as start:
        start.follow()
        _sandbox, first, second = start.running
        assert first.stop() == 0
        eventually(lambda: shows(start.run("shoal shards greetings"), "second active 256 0-255"))
        assert second.stop() == 0

        with Reader("guides/deploying.md", tmp_path) as reader:
            reader.follow()
            assert "greetings.py" in (tmp_path / "Dockerfile").read_text()
            left = reader.run("kubectl get configmap ada -o yaml")
            assert "Hello, Ada!" in left and "shoal.dev" not in left.partition("ownerReferences")[0]


def test_a_class_becomes_a_crd_that_explains_and_enforces_its_fields(bare_world, tmp_path):
    world = bare_world
    world.callback(world.plane.kubectl, "delete", "crd", f"sites.{world.group}", "--ignore-not-found")
    with Reader("guides/kinds.md", tmp_path, **shared(world)) as reader:
        reader.follow()
    with pytest.raises(shoal.Invalid, match="greater than or equal to 1"):
        world.create("shop", "Site", pageTitle="Shop", replicas=0)


def test_admission_handlers_tidy_and_refuse_until_their_configurations_are_deleted(bare_world, greetings):
    world = bare_world.install("Greeting")
    source = greetings / "greetings.py"
    source.write_text(source.read_text().replace("example.com", world.group))
    world.create("ada", "Greeting", who="Ada")
    with Reader("guides/admission.md", greetings, **shared(world)) as reader:
        reader.follow(until="kubectl delete")
        eventually(
            lambda: world.create("", "Greeting", {"generateName": "a-"}, who=" Al ")["spec"]["who"] == "Al"
        )
        reader.running[0].stop()
        reader.follow()
    eventually(
        lambda: reader.run('kubectl patch greeting ada --type merge -p \'{"spec": {"who": "Grace"}}\'')
    )


@pytest.mark.timeout(480)
def test_the_example_of_a_test_passes(greetings):
    with Reader("guides/testing.md", greetings) as reader:
        reader.follow(seconds=0)


@pytest.mark.timeout(480)
def test_the_first_operator_passes_a_chaos_run(greetings):
    with Reader("guides/chaos.md", greetings) as reader:
        reader.follow(seconds=0)
    assert "sigkill" in (greetings / "run.html").read_text()
