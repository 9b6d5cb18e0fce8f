from shapeline.pipelines.cli.scoring import predict_file as predict_file  # ALIAS
