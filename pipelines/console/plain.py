from shapeline.pipelines.console.display import PlainDisplay as PlainDisplay  # ALIAS
