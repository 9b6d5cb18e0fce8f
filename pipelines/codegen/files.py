from shapeline.pipelines.codegen.__main__ import generated_files as generated_files  # ALIAS
