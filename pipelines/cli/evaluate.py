from shapeline.pipelines.cli.scoring import evaluate_file as evaluate_file  # ALIAS
