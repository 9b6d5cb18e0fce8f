from shapeline.pipelines.serving.log import answer_to, log, log_opened


def test_an_unexpected_error_is_logged_without_its_message(capfd, monkeypatch):
    monkeypatch.setattr(log, "propagate", False)
    value = "a secret"
    with log_opened():
        try:
            float(value)
        except ValueError as error:
            answer = answer_to(error)
    logged = capfd.readouterr().err
    assert answer.status == 500 and "ValueError" in logged and "float(value)" in logged and "secret" not in logged
