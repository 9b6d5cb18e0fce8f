"""The example of docs/weekly-loop.md. test_containers.py runs it under the docker runner."""


def test_four_weeks_on_disk(four_weeks, tmp_path):
    four_weeks(tmp_path / "flights", trains_on_faults=True)


def test_the_loop_on_s3(four_weeks, bucket):
    four_weeks(bucket.uri)
