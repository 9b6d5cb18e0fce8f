import hashlib
import json

import pytest

from shapeline.components import SpecError
from shapeline.pipelines import load_spec
from shapeline.pipelines.graph.build import build_pipeline
from shapeline.pipelines.graph.tasks import tasks_in_order
from shapeline.pipelines.spec.origin import origin_of

SECRETS = [
    "kubeflow.env={TOKEN: secret-1}",
    "beam.options=[--runner=FlinkRunner, --s3_secret_access_key=secret-2, --password, secret-3]",
]


def test_no_secret_is_recorded(project):
    spec = load_spec(project.spec, SECRETS)
    assert "secret-" not in json.dumps(spec.for_recording())
    assert spec.for_recording()["beam"]["options"][:2] == ["--runner=FlinkRunner", "--s3_secret_access_key=(hidden)"]
    failure = "FlinkRunner refused secret-1, secret-3 and https://me:secret-4@host/a?sig=secret-5 today"
    hidden = "FlinkRunner refused (hidden), (hidden) and https://(hidden)@host/a?(hidden) today"
    assert spec.hide_secrets(failure) == hidden


def test_credentials_in_an_address_are_refused_and_not_repeated(project):
    with pytest.raises(SpecError, match="may not hold credentials") as refusal:
        load_spec(project.spec, ["push.to=s3://key:a/secret@bucket/models"])
    assert "secret" not in str(refusal.value)


def test_a_compiled_pipeline_carries_the_whole_spec_and_the_hashes_of_its_code(project):
    (project.folder / "models.py").write_text("import layers\ndef build(): ...\n")
    (project.folder / "layers.py").write_text("")
    spec = load_spec(project.spec, ["train.model=models.py:build", "push.to=s3://bucket/models", "intervals=0.9"])
    push = tasks_in_order(build_pipeline(spec))[-1]
    origin = json.loads(push.parameters["settings"])["origin"]
    assert origin["spec"]["intervals"] == 0.9
    [hashes] = origin["code"].values()
    assert hashes.keys() == {"models.py", "layers.py"} and hashes["layers.py"] == hashlib.sha256(b"").hexdigest()


def test_the_training_hash_follows_only_the_keys_that_shape_the_model(project):
    def hashed(*overrides):
        return origin_of(load_spec(project.spec, overrides)).training_hash

    assert hashed() == hashed("data.train=moved.csv", "name=other", "push={to: models, keep: 3}", "seed=0", *SECRETS)
    assert hashed() == hashed("features.sex.on_anomaly=warn")
    assert len({hashed(), hashed("seed=1"), hashed("features.sex.kind=ignore")}) == 3
