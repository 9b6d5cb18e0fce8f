from shapeline.pipelines.console.display import open_display as open_display  # ALIAS
