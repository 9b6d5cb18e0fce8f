from shapeline.components.lib.models.features.encoder import Modality  # ALIAS

FORMS = list(Modality)  # ALIAS
