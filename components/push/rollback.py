from shapeline.components.push.commands import roll_back as roll_back  # ALIAS
